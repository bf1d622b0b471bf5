"""What each kernel of kernels.cu must make of its rows."""

from functools import partial

import numpy as np

ROWS, LANES = 8, 32


def random_rows(seed):
    return np.random.default_rng(seed).integers(0, 1 << 32, (ROWS, LANES), np.uint32)


def _each(function, row):
    return np.array([function(int(word)) for word in row], np.uint32)


def _integers(x):
    x[0] = x[0] * x[1] + x[2]
    x[1] = (x[1] << 7 | x[0] >> 25) ^ x[3]
    wide = x[0].astype(np.uint64) * x[1] + x[4]
    x[2] = wide >> 32
    x[3] = np.where(x[2] < x[5], wide, x[6])
    x[4] = np.bitwise_count(x[3]) + (x[3].astype(np.uint64) * x[7] >> 32)
    x[5] = np.minimum(x[4], x[5]) * x[2]
    x[6] += _each(lambda word: int(f"{word:032b}"[::-1], 2), x[5])
    x[7] = x[6] * x[6] + x[0]


def _recurrences(x):
    for _ in range(ROWS):
        x[0] = x[0] * x[1] + x[2]
    for _ in range(ROWS):
        x[0] = (x[3].astype(np.uint64) << 32 | x[0]) << (x[4] & 31) >> 32
    x[1:] += x[0]


def _polynomial(x):
    a, b, total = x[0] & 3, x[1] & 3, x[2] & 15
    for row in range(ROWS):
        total = total * a + b
        if row % 3 == 2:
            total = np.where(total > x[row] & 63, total - b, total + a)
        x[row] ^= total


def _halves(x):
    a, b, total = (np.array([word & 1, word >> 1 & 3]) for word in x[:3])
    for row in range(ROWS // 2):
        total = total * a + b + a
        x[row] ^= total[0] + total[1]


def _exchanges(x):
    lanes = np.arange(LANES)
    for row in range(1, ROWS - 2):
        x[row] += x[row - 1][lanes ^ row] * x[row + 1]
    x[6] ^= sum(1 << int(lane) for lane in lanes[x[5] < x[0]])
    total = x[6].sum(dtype=np.uint32, keepdims=True)
    x[7] += (total >> 3 ^ total) * total


def _staging(x):
    for row in range(1, ROWS):
        x[row] += x[row - 1] * 3
    last = x[-1].copy()
    for row in range(ROWS):
        x[row] = last = last * 5 + x[row]


def _products(x):
    """Four lanes hold a row of A, a column of B, or a row of C, as the PTX manual lays them out."""

    def matrix(words):
        return np.ascontiguousarray(words).view(np.int8).reshape(-1, 16).astype(np.int32)

    for twice in range(2):
        product = matrix([x[4] ^ x[7], x[5] + twice]) @ matrix(x[6]).T
        x[:4] += product.view(np.uint32).reshape(2, LANES, 2).transpose(0, 2, 1).reshape(4, LANES)
    x[7] += x[0] ^ x[3]


def _answer(change, rows):
    change(rows := rows.copy())
    return rows


ANSWERS = {
    name: partial(_answer, change)
    for name, change in {
        "integers": _integers,
        "recurrences": _recurrences,
        "floats": _polynomial,
        "doubles": _polynomial,
        "halves": _halves,
        "exchanges": _exchanges,
        "staging": _staging,
        "products": _products,
    }.items()
}
