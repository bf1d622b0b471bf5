"""The rows of `study arithmetic`. A result is the bits of a float32, and a checksum is in hexadecimal."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec

from pushtrace.studies.results import Count, NonEmpty, Row

MOST_EXAMPLES = 20
Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 53)]


@dataclass(frozen=True)
class Probes(Row):
    """What the designed dot products showed of one tensor instruction."""

    table: ClassVar[str] = "probes"
    instruction: str
    types: str
    answers: dict[str, str]
    results: list[Count]


@dataclass(frozen=True)
class Difference:
    """A dot product, or a function's input, for which the model is wrong."""

    operands: list[Count]
    gpu: Count
    model: Count


@dataclass(frozen=True)
class Dots(Row):
    """Random dot products of one tensor instruction, against the model."""

    table: ClassVar[str] = "dots"
    instruction: str
    types: str
    compared: Positive
    different: Count
    examples: list[Difference]
    checksums: list[str]
    """Of the GPU's results for each seed, from 0."""


@dataclass(frozen=True)
class Function(Row):
    """What the GPU gave for one special function."""

    table: ClassVar[str] = "functions"
    function: str
    checksums: list[str]
    """Of each block of all inputs."""
    samples: list[Count]
    """The results for `functions.sample_inputs`."""
    interval: tuple[float, float]
    errors: NonEmpty[float]
    """The largest distance from the exact result, in each equal part of the interval."""
    errors_ulps: NonEmpty[float]


@dataclass(frozen=True)
class Agreement(Row):
    """One special function, against the model."""

    table: ClassVar[str] = "agreement"
    function: str
    compared: Positive
    different: Count
    worst_ulps: Count
    examples: list[Difference]


KINDS = (Probes, Dots, Function, Agreement)
