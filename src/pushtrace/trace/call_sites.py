"""The line of the user's own code that a stack stands for."""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pushtrace.text.names import demangle
from pushtrace.trace.objects import Frame

_INSTALLED_PYTHON = re.compile(
    r"^<(frozen|installed) |/(site|dist)-packages/|/lib(64)?/python3[.0-9]*t?/|/pushtrace/(capture/|__)"
)
_GENERATED_PYTHON = re.compile(r"^<string>$|^<eval_with_key>|/c[a-z2-7]{51}\.py$")
"""Text that was given to `exec`, torch.fx's graphs, and the files that torch.compile writes."""
_CUDA_LIBRARIES = ("libcuda.so", "libcudart", "libpushtrace", "libcupti")
# A static cudart is a part of the program, and so are the stubs that nvcc writes for each kernel.
_CUDA_FUNCTIONS = re.compile(
    r"(\w+ )?(cuda[A-Z]|__cuda|cudart::|libcudart_static_|__device_stub_|__wrapper__device_stub_)"
)
_CUDA_SOURCES = re.compile(r"\.stub\.c$|/cuda_runtime\.h$|/crt/[a-z_]+\.h$")
_STUB = re.compile(r"__device_stub_(_Z\w+)")


def is_installed_python(file: str) -> bool:
    return bool(_INSTALLED_PYTHON.search(file))


def is_cuda_library(file: str) -> bool:
    return PurePosixPath(file).name.startswith(_CUDA_LIBRARIES)


class Site(NamedTuple):
    file: str
    line: int | None
    function: str
    offset: int | None = None
    """Into `file`, which is then an object file, if no source line is known."""
    unresolved: str | None = None
    """Why that object file was not asked for the line, as words that follow its name."""


def site_name(site: Site) -> str:
    where = f"{site.file}:{site.line}" if site.offset is None else f"{site.file}+{site.offset:#x}"
    return f"{where} in {site.function}" if site.function else where


def short_site_name(site: Site) -> str:
    """Without the folder, and without the function if there is a line."""
    return site_name(
        site._replace(file=PurePosixPath(site.file).name, function=site.function * (site.line is None))
    )


class _Object:
    """An executable's or library's symbols and line tables, each read when first needed."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._lines: dict[int, list[tuple[int, int, str, int]]] = {}

    @functools.cached_property
    def _build_id(self) -> str | None:
        from elftools.elf.elffile import ELFFile
        from elftools.elf.segments import NoteSegment

        with self._path.open("rb") as file:
            segments = (each for each in ELFFile(file).iter_segments() if isinstance(each, NoteSegment))
            notes = (note for segment in segments for note in segment.iter_notes())
            return next((note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), None)

    def mismatch(self, build_id: str | None, recorded_ns: int) -> str | None:
        """Why this may not be the file that ran. No tool can set `st_ctime` back."""
        if build_id:
            return (
                None
                if build_id == self._build_id
                else "has been rebuilt: its build id is not the recorded one"
            )
        if self._path.stat().st_ctime_ns > recorded_ns:
            return "has changed since the recording began, and no build id was recorded for it"
        return None

    @functools.cached_property
    def _functions(self) -> list[tuple[int, int, str]]:
        from elftools.elf.elffile import ELFFile
        from elftools.elf.sections import SymbolTableSection

        with self._path.open("rb") as file:
            elf = ELFFile(file)
            table = elf.get_section_by_name(".symtab")
            symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
            return sorted(
                (symbol["st_value"], symbol["st_value"] + symbol["st_size"], symbol.name)
                for symbol in symbols
                if symbol["st_info"]["type"] == "STT_FUNC"
            )

    @functools.cached_property
    def _dwarf(self) -> Any:
        from elftools.elf.elffile import ELFFile

        with self._path.open("rb") as file:
            elf = ELFFile(file)
            return elf.get_dwarf_info(follow_links=False) if elf.has_section(".debug_info") else None

    def function_at(self, address: int) -> str | None:
        index = bisect.bisect(self._functions, address, key=lambda function: function[0]) - 1
        return self._functions[index][2] if index >= 0 and address < self._functions[index][1] else None

    def line_of(self, function: str) -> tuple[str, int] | None:
        """The line at which a function begins."""
        return next((self.line_at(start) for start, _, name in self._functions if name == function), None)

    def _units_at(self, address: int) -> Iterable[Any]:
        if not (dwarf := self._dwarf):
            return ()
        aranges = dwarf.get_aranges()
        offset = aranges.cu_offset_at_addr(address) if aranges else None
        units: Iterable[Any] = dwarf.iter_CUs() if offset is None else [dwarf.get_CU_at(offset)]
        return units

    def line_at(self, address: int) -> tuple[str, int] | None:
        for unit in self._units_at(address):
            if unit.cu_offset not in self._lines:
                self._lines[unit.cu_offset] = _line_table(self._dwarf.line_program_for_CU(unit))
            for start, end, file, line in self._lines[unit.cu_offset]:
                if start <= address < end:
                    return file, line
        return None

    def inlined_call_at(self, address: int) -> tuple[str, int] | None:
        """The line that calls the innermost inlined function at this address."""
        for unit in self._units_at(address):
            scope, call = unit.get_top_DIE(), None
            while scope := next(
                (each for each in scope.iter_children() if _has_code_at(each, address)), None
            ):
                call = scope.attributes if scope.tag == "DW_TAG_inlined_subroutine" else call
            if call:
                files = _files_of(self._dwarf.line_program_for_CU(unit))
                return files[call["DW_AT_call_file"].value], call["DW_AT_call_line"].value
        return None


def _has_code_at(entry: Any, address: int) -> bool:
    attributes = entry.attributes
    if "DW_AT_high_pc" in attributes:
        return bool(0 <= address - attributes["DW_AT_low_pc"].value < attributes["DW_AT_high_pc"].value)
    if "DW_AT_ranges" not in attributes:
        return False
    base = entry.cu.get_top_DIE().attributes["DW_AT_low_pc"].value
    for part in entry.dwarfinfo.range_lists().get_range_list_at_offset(
        attributes["DW_AT_ranges"].value, entry.cu
    ):
        if hasattr(part, "base_address"):
            base = part.base_address
        elif part.begin_offset <= address - (0 if part.is_absolute else base) < part.end_offset:
            return True
    return False


def _files_of(program: Any) -> list[str]:
    first = 0 if program["version"] >= 5 else 1  # DWARF 5 numbers files and folders from 0.
    folders = [b""] * first + list(program["include_directory"])
    return [""] * first + [
        str(
            PurePosixPath(*(part.decode(errors="replace") for part in (folders[entry.dir_index], entry.name)))
        )
        for entry in program["file_entry"]
    ]


def _line_table(program: Any) -> list[tuple[int, int, str, int]]:
    if program is None:
        return []
    files = _files_of(program)
    states = [entry.state for entry in program.get_entries() if entry.state]
    return [
        (state.address, following.address, files[state.file], state.line)
        for state, following in itertools.pairwise(states)
        if not state.end_sequence
    ]


class Sites:
    """Finds each stack's site once, for a process that started at this Unix time."""

    def __init__(self, recorded_ns: int) -> None:
        self._recorded_ns = recorded_ns
        self._objects: dict[str, _Object | None] = {}
        self._sites: dict[tuple[Frame, ...], Site | None] = {}

    def of(self, stack: tuple[Frame, ...]) -> Site | None:
        if stack not in self._sites:
            self._sites[stack] = _python_site(stack) or self._native_site(stack)
        return self._sites[stack]

    def _native_site(self, stack: tuple[Frame, ...]) -> Site | None:
        after_stub = None
        for frame in stack:
            if frame.offset is None or is_cuda_library(frame.file):
                continue
            site = self._resolve(frame, frame.offset, after_stub)
            name = demangle(site.function)
            # The host function that has the kernel's own name does nothing but call the stub.
            is_cuda = _CUDA_FUNCTIONS.match(name) or _CUDA_SOURCES.search(site.file)
            if not is_cuda and site.function != after_stub:
                return site._replace(function=name)
            after_stub = stub[1] if (stub := _STUB.search(name)) else None
        return None

    def _resolve(self, frame: Frame, offset: int, kernel: str | None) -> Site:
        """`kernel` is the one whose stub this frame called. Its host function may have been inlined here."""
        unresolved = Site(frame.file, None, frame.function, offset)
        if frame.file not in self._objects:
            is_there = os.path.isabs(frame.file) and os.path.isfile(frame.file)  # noqa: PTH113, PTH117
            self._objects[frame.file] = _Object(frame.file) if is_there else None
        if not (found := self._objects[frame.file]):
            return unresolved
        try:
            if reason := found.mismatch(frame.build_id, self._recorded_ns):
                return unresolved._replace(unresolved=reason)
            # The return address may belong to the next line, or the next function.
            function = found.function_at(offset - 1) or frame.function
            line = found.line_at(offset - 1)
            if kernel and function != kernel and line and line == found.line_of(kernel):
                line = found.inlined_call_at(offset - 1) or line
        except Exception:  # pyelftools raises errors of many kinds on a file that it cannot parse.
            self._objects[frame.file] = None
            return unresolved
        return Site(*line, function) if line else unresolved._replace(function=function)


def _python_site(stack: tuple[Frame, ...]) -> Site | None:
    """The recorder chooses the same frame, in api/python_frames.c."""
    frames = (frame for frame in stack if frame.kind == "python" and not is_installed_python(frame.file))
    found = min(frames, key=lambda frame: bool(_GENERATED_PYTHON.search(frame.file)), default=None)
    return Site(found.file, found.line, found.function) if found else None
