"""Runs a program on the fake driver, with its kernels compiled for the CPU: `on_cpu.py SOURCE.cu PROGRAM.py`.

Like a GPU, it learns of each launch only from memory: the code's bytes, the sizes and the arguments.
"""

import ctypes
import runpy
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from pushtrace.sass.cubin import read_cubin

BANK_PROGRAM, BANK_ARGUMENTS = 0x118, 0x210
RUNNER = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint, ctypes.c_void_p)

fake = ctypes.CDLL(None)
fake.fake_translate.restype = ctypes.c_void_p
fake.fake_translate.argtypes = (ctypes.c_uint, ctypes.c_uint64, ctypes.c_uint64)


def compiled_for_cpu(source):
    with tempfile.TemporaryDirectory() as scratch:
        library, harness = Path(scratch, "kernels.so"), Path(__file__).with_suffix(".c")
        flags = ["-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-Bsymbolic", f'-DSOURCE="{source}"']
        subprocess.run(["cc", *flags, harness, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(str(library))


def runner_of(source):
    library, kernels = compiled_for_cpu(source), read_cubin(source.with_suffix(".cubin").read_bytes()).kernels

    def run(gpu, bank):
        head = ctypes.string_at(bank, BANK_ARGUMENTS)
        block, _, _, grid = struct.unpack_from("4I", head)
        code = fake.fake_translate(gpu, struct.unpack_from("Q", head, BANK_PROGRAM)[0], 1)
        (kernel,) = (
            each for each in kernels.values() if ctypes.string_at(code, each.code.size) == each.code.data
        )
        arguments = []
        for offset, size in kernel.parameters:
            value = int.from_bytes(ctypes.string_at(bank + BANK_ARGUMENTS + offset, size), "little")
            arguments.append(fake.fake_translate(gpu, value, 1) if size == 8 else value)
        library.run_grid(library[kernel.name], grid, block, (ctypes.c_uint64 * 6)(*arguments))
        return True

    return RUNNER(run)


if __name__ == "__main__":
    runner, program = runner_of(Path(sys.argv[1]).resolve()), Path(sys.argv[2])
    fake.fake_set_kernel_runner(runner)
    sys.path[0] = str(program.parent)
    runpy.run_path(str(program), run_name="__main__")
