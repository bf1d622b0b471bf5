"""The kernel module's names (escapes, classes, controls, statuses), and the layouts of its outer structs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tools.extract.compiler import evaluate
from tools.extract.ioctl_sizes import class_numbers, uvm_commands
from tools.extract.sources import ESCAPES, SDK, read_header

# Which structs each escape takes, as the module's escape.c reads them.
OUTER_STRUCTS = {
    "NV_ESC_RM_ALLOC": ("NVOS21_PARAMETERS", "NVOS64_PARAMETERS"),
    "NV_ESC_RM_ALLOC_CONTEXT_DMA2": ("NVOS39_PARAMETERS",),
    "NV_ESC_RM_ALLOC_MEMORY": ("nv_ioctl_nvos02_parameters_with_fd",),
    "NV_ESC_RM_ALLOC_OBJECT": ("NVOS05_PARAMETERS",),
    "NV_ESC_RM_ACCESS_REGISTRY": ("NVOS38_PARAMETERS",),
    "NV_ESC_RM_BIND_CONTEXT_DMA": ("NVOS49_PARAMETERS",),
    "NV_ESC_RM_CONTROL": ("NVOS54_PARAMETERS",),
    "NV_ESC_RM_DUP_OBJECT": ("NVOS55_PARAMETERS",),
    "NV_ESC_RM_FREE": ("NVOS00_PARAMETERS",),
    "NV_ESC_RM_GET_EVENT_DATA": ("NVOS41_PARAMETERS",),
    "NV_ESC_RM_IDLE_CHANNELS": ("NVOS30_PARAMETERS",),
    "NV_ESC_RM_MAP_MEMORY": ("nv_ioctl_nvos33_parameters_with_fd",),
    "NV_ESC_RM_MAP_MEMORY_DMA": ("NVOS46_PARAMETERS",),
    "NV_ESC_RM_SHARE": ("NVOS57_PARAMETERS",),
    "NV_ESC_RM_UNMAP_MEMORY": ("NVOS34_PARAMETERS",),
    "NV_ESC_RM_UNMAP_MEMORY_DMA": ("NVOS47_PARAMETERS",),
    "NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO": ("NVOS56_PARAMETERS",),
    "NV_ESC_RM_VID_HEAP_CONTROL": ("NVOS32_PARAMETERS",),
    "NV_ESC_REGISTER_FD": ("nv_ioctl_register_fd_t",),
    "NV_ESC_ALLOC_OS_EVENT": ("nv_ioctl_alloc_os_event_t",),
    "NV_ESC_FREE_OS_EVENT": ("nv_ioctl_free_os_event_t",),
}
_STRUCT_HEADERS = (f"{SDK}/nvos.h", f"{ESCAPES}/nv-unix-nvos-params-wrappers.h", f"{ESCAPES}/nv-ioctl.h")
_ESCAPE_HEADERS = ("nv_escape.h", "nv-ioctl-numbers.h", "nv-ioctl-numa.h")

_ESCAPE = re.compile(r"^#define\s+(NV_ESC_\w+)\s", re.MULTILINE)
_STATUS = re.compile(r"NV_STATUS_CODE\((\w+),\s*(0x\w+)")
# Nothing but the generator's comment tells a control from the constants around it.
_CONTROL = re.compile(r"^#define\s+(\w+)\s+\((0x[0-9a-fA-F]+)U?\).*Evaluated from.*INTERFACE_ID << 8", re.M)
_MEMBER = re.compile(r"(\w+)\s+(\w+)\s*(?:NV_ALIGN_BYTES\(8\))?\s*;")
_INTEGER_TYPE = re.compile(r"Nv[USVP]\d+|NvHandle|NvBool|int")
_INNERMOST_BLOCK = re.compile(r"\{[^{}]*\}")

Layout = dict[str, list[int]]


def control_numbers(tree: Path) -> dict[str, int]:
    return {
        name: int(number, 16)
        for header in sorted((tree / SDK / "ctrl").rglob("*.h"))
        for name, number in _CONTROL.findall(header.read_text(errors="replace"))
    }


def status_numbers(tree: Path) -> dict[str, int]:
    return {
        name: int(code, 16) for name, code in _STATUS.findall(read_header(tree / SDK / "nvstatuscodes.h"))
    }


def integer_members(text: str, struct: str) -> list[str]:
    """Paths to a struct's integers, through a wrapped NVOS struct but not into unions or arrays."""
    end = re.search(rf"\}}\s*{struct}\s*[;,]", text)
    assert end, struct
    body = text[: end.start()].rpartition("typedef")[2].partition("{")[2]
    while "{" in body:
        body = _INNERMOST_BLOCK.sub("", body)
    paths = []
    for member_type, name in _MEMBER.findall(body):
        if _INTEGER_TYPE.fullmatch(member_type):
            paths.append(name)
        elif member_type.startswith("NVOS"):
            paths += [f"{name}.{inner}" for inner in integer_members(text, member_type)]
    return paths


def _measure(tree: Path) -> tuple[dict[str, int], dict[str, dict[int, Layout]]]:
    """The escapes' numbers, and for each escape its structs' members by the struct's size."""
    escape_headers = [tree / ESCAPES / name for name in _ESCAPE_HEADERS if (tree / ESCAPES / name).exists()]
    escapes = _ESCAPE.findall("".join(map(read_header, escape_headers)))
    struct_headers = [tree / name for name in _STRUCT_HEADERS]
    text = "".join(map(read_header, struct_headers))
    questions = {
        struct: {
            path: (f"offsetof({struct}, {path})", f"sizeof((({struct} *)0)->{path})")
            for path in integer_members(text, struct)
        }
        for structs in OUTER_STRUCTS.values()
        for struct in structs
    }
    answers = evaluate(
        [
            *escapes,
            *(f"sizeof({struct})" for struct in questions),
            *(question for members in questions.values() for pair in members.values() for question in pair),
        ],
        [*struct_headers, *escape_headers],
        [tree / SDK, tree / ESCAPES],
    )
    layouts = {
        escape: {
            answers[f"sizeof({struct})"]: {
                path.rpartition(".")[2]: [answers[question] for question in pair]
                for path, pair in questions[struct].items()
            }
            for struct in structs
        }
        for escape, structs in OUTER_STRUCTS.items()
    }
    return {name: answers[name] for name in escapes}, layouts


@dataclass
class ModuleFacts:
    """The union over releases. Add the oldest first: a later name or layout replaces an earlier one."""

    names: dict[str, dict[int, str]] = field(default_factory=dict)
    layouts: dict[tuple[str, int], Layout] = field(default_factory=dict)

    def add(self, tree: Path) -> None:
        escapes, layouts = _measure(tree)
        self._add_names("rm_escapes", escapes)
        self._add_names("class_names", class_numbers(tree))
        self._add_names("rm_controls", control_numbers(tree))
        self._add_names("statuses", status_numbers(tree))
        self._add_names("uvm_commands", uvm_commands(tree))
        for escape, by_size in layouts.items():
            self.layouts |= {(escape, size): layout for size, layout in by_size.items()}

    def _add_names(self, table: str, numbers: Mapping[str, int]) -> None:
        first_names = {number: name for name, number in reversed(list(numbers.items()))}
        self.names.setdefault(table, {}).update(first_names)

    def tables(self) -> dict[str, Mapping[str, object]]:
        tables: dict[str, Mapping[str, object]] = {
            table: {f"{number:#06x}": name for number, name in sorted(names.items())}
            for table, names in self.names.items()
        }
        tables["rm_structs"] = {f"{name}/{size}": row for (name, size), row in sorted(self.layouts.items())}
        return tables
