"""A step of `steps.cu`, with a named input and output: `cuda_steps.py LIBRARY NAME FOLDER [cold]`.

A cold step has not run before it is frozen.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
from trials import run_trials

WORDS = 1 << 16


class DeviceWords:
    def __init__(self, library, symbol):
        self.pointer = ctypes.c_void_p.in_dll(library, symbol)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (WORDS,),
            "typestr": "<u4",
            "data": (self.pointer.value, False),
        }


def main(path, name, folder, cold=None):
    library = ctypes.CDLL(path)
    library.prepare_step(name.encode())
    source, result = DeviceWords(library, "input"), DeviceWords(library, "output")

    def make_inputs(random):
        library.copy_words(source.pointer, random.integers(1 << 32, size=WORDS, dtype=np.uint32).ctypes)
        return {"words": source}

    def compute(words):
        library.run_step()
        return {"words": result}

    def to_numpy(words):
        copy = np.empty(WORDS, np.uint32)
        library.copy_words(copy.ctypes, words.pointer)
        return copy

    run_trials(Path(folder), make_inputs, compute, to_numpy, warm_ups=0 if cold else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
