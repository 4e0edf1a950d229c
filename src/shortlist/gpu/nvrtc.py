"""CUDA C to cubins, through the disk cache. It needs no GPU.

It calls NVRTC's own bindings: importing cuda.core would add over a tenth of a second to each process's first call.
"""

import functools
import threading
from collections.abc import Sequence

from .. import cache


def _compile(code: str, options: list[bytes]) -> bytes:
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"shortlist: NVRTC answered {status.name}: {log[:-1].decode()}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_source(code: str, architecture: str) -> bytes:
    """A cubin for the exact architecture: PTX from an NVRTC newer than the driver would not load."""
    from cuda.bindings import nvrtc

    options = [f"-arch={architecture}".encode(), b"-std=c++17", b"--fmad=false"]
    key = repr((nvrtc.nvrtcVersion()[1:], options, code))
    return cache.fetch("cuda", key, functools.partial(_compile, code, options))


def compile_together(codes: Sequence[str], architecture: str) -> list[bytes]:
    """Each in a thread of its own. An executor would refuse once the main thread has ended, though others go on."""
    cubins, errors = [b""] * len(codes), []

    def compile_one(at: int) -> None:
        try:
            cubins[at] = compile_source(codes[at], architecture)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=compile_one, args=(at,)) for at in range(len(codes))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return cubins
