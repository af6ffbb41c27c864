"""`stream-ad precompile`: kernels for an image."""

from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.terminal import note, show


def command(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")]) -> None:
    """Compile the built-in kernels for any CPU of this one's class. STREAM_AD_KERNELS=FOLDER uses them."""
    from stream_ad.demo.precompile import compile_for
    from stream_ad.kernel_cache import portable_cpus_here

    if not portable_cpus_here():
        note("nothing is precompiled: that takes an x86-64 CPU with AVX2, or a 64-bit Arm one on Linux")
    for cpu in portable_cpus_here():
        compile_for(cpu, folder / cpu)
        show(f"Compiled for {cpu}, in {folder / cpu}.")
