"""Only a kernel that Python calls becomes machine code, and other users of numba notice nothing."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numba.core.registry import cpu_target

from stream_ad.kernel_compiler import Kernel


def test_a_callee_is_compiled_once_for_all_constants_and_only_into_its_caller():
    scaled = Kernel(lambda value, factor: value * factor)
    total = Kernel(lambda value: scaled(value, 2) + scaled(value, factor=3))

    assert total(1.5) == 7.5
    [callee] = scaled.callee.overloads.values()
    assert not scaled.overloads
    assert not cpu_target.target_context.codegen()._engine.is_symbol_defined(callee.fndesc.mangled_name)
    assert scaled(1.5, 4) == 6


def test_a_callee_can_print_and_raise(capfd):
    @Kernel
    def checked(value):
        print("got", value)
        if value < 0:
            raise ValueError("negative", value)
        return value

    doubled = Kernel(lambda value: 2 * checked(value))
    with pytest.raises(ValueError, match="'negative', -3"):
        doubled(-3)
    assert capfd.readouterr().out == "got -3\n"


def test_kernels_and_plain_numba_functions_call_each_other():
    plain = numba.njit(lambda size: np.full(size, 2, np.int16))
    squares = Kernel(lambda size: [it * it for it in plain(size)])
    assert Kernel(lambda: len(squares(3)))() == 3

    assert plain(2).tolist() == [2, 2]
    assert numba.njit(lambda: squares(2)[0] + np.full(1, 2, np.int16)[0])() == 6


def test_a_failed_compilation_leaves_numba_as_it_was():
    with pytest.raises(TypingError):
        Kernel(lambda value: value.no_such_field)(1)
    plain = numba.njit(lambda value: value + 1)
    assert plain(1) == 2
    assert type(plain.overloads[plain.signatures[0]].library).__name__ == "JITCodeLibrary"


def test_no_reference_is_counted_in_a_loop_over_rows():
    first = Kernel(lambda row: row[0])

    @Kernel
    def total(rows):
        found = 0.0
        for at in range(len(rows)):
            found += first(rows[at])
        return found

    assert total(np.ones((3, 2))) == 3
    [compiled] = total.overloads.values()
    assert "NRT_incref" not in str(compiled.library.get_function(compiled.fndesc.mangled_name))
