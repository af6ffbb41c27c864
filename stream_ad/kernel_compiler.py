"""Compiles a kernel and all that it calls as one program, like link-time optimisation.

By itself numba wraps each function for Python, optimises it, makes machine code of it and caches it.
Then it does most of that again in each caller, and in theirs. Here a callee only gets as far as LLVM's IR.

All use of the private names of numba's compiler is in this file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from llvmlite import binding as llvm  # type: ignore[import-untyped]
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.environment import lookup_environment
from numba.core.registry import CPUDispatcher
from numba.core.runtime.nrt import rtsys
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class Kernel(CPUDispatcher):
    """Python calls this, and other kernels call its `callee`."""

    def __init__(self, function: Any, **options: Any) -> None:
        options |= {"nopython": True, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, _Compiler)
        self.callee = CPUDispatcher(function, {}, options | {"no_cpython_wrapper": True}, _Compiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Or it would be compiled once more for each constant that it is given.
        named = {name: types.unliteral(it) for name, it in dict(kws).items()}
        return self.callee.get_call_template(tuple(map(types.unliteral, args)), named)

    def get_overload(self, sig: Any) -> Any:
        return self.callee.get_overload(sig)


class _Compiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        with _as_one_program(self.state.targetctx.codegen()):
            return super().compile_extra(func)

    def define_pipelines(self) -> list[Any]:
        """Without the passes that would analyse the function only to find nothing to do."""
        [pipeline] = super().define_pipelines()
        needed = {
            InlineClosureLikes: any(isinstance(it, CodeType) for it in self.state.func_id.code.co_consts),
            NopythonRewrites: self.state.flags.nrt,  # they spare temporary arrays
        }
        pipeline.passes = [it for it in pipeline.passes if needed.get(it[0], True)]
        return [pipeline]


@contextmanager
def _as_one_program(codegen: Any) -> Iterator[None]:
    """It reaches numba's own `max` or `np.empty` too. Under numba's lock no other thread compiles."""
    if codegen._library_class is _Library:
        yield
        return
    set_env = codegen.set_env
    codegen._library_class = _Library
    codegen.set_env = lambda name, env: codegen._engine.is_symbol_defined(name) and set_env(name, env)
    types.Function.get_call_type = _call_type  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del codegen._library_class, codegen.set_env, types.Function.get_call_type


def _call_type(function: Any, context: Any, args: Any, kws: Any) -> Any:
    """Memoised. numba searches all versions of `+` or `[]` several times for each place that uses them."""
    flags = ConfigStack.top_or_none()
    options = flags and (flags.nrt, flags.error_model, repr(flags.fastmath))
    key = function, context, tuple(args), tuple(dict(kws).items()), options
    if key not in _call_types:
        signature: Any = types.BaseFunction.get_call_type(function, context, args, kws)
        _call_types[key] = signature, function._impl_keys[signature.args]
    signature, implementation = _call_types[key]
    function._impl_keys[signature.args] = implementation
    return signature


_call_types: dict[Any, tuple[Any, Any]] = {}


class _Library(JITCodeLibrary):
    """A function's IR. It is left unoptimised until its own machine code is asked for."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self._own_functions: set[str] = set()

    def add_ir_module(self, ir_module: Any) -> None:
        self._own_functions.update(it.name for it in ir_module.functions if not it.is_declaration)
        super().add_ir_module(ir_module)

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # numba's runtime is loaded already
            self._linking_libraries.append(library)

    def get_pointer_to_function(self, name: str) -> Any:
        """numba asks every library for its wrapper for Python, which a callee lacks."""
        return super().get_pointer_to_function(name) if name in self._own_functions else 0

    def finalize(self) -> None:
        self._linking_libraries = list(self._callees({}))
        super().finalize()
        for variable in self._final_module.global_variables:
            if environment := lookup_environment(variable.name):
                self._codegen.set_env(variable.name, environment)  # type: ignore[attr-defined]

    def _callees(self, found: dict[Any, None]) -> dict[Any, None]:
        for library in self._linking_libraries:
            if library not in found:
                found[library] = None
                if not library._finalized:
                    library._callees(found)
        return found

    def _get_module_for_linking(self) -> Any:
        return super()._get_module_for_linking() if self._finalized else self._final_module

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._own_functions:
                function.linkage = "internal"
        self._simplify()
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _simplify(self) -> None:
        """Reference counts must cancel out before the optimiser merges their calls, and hides the pairs."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
