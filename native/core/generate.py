"""Writes the core's generated C: its tables' rows from trace/schema.py, and NVIDIA's tables from hw/.

The build runs it with nothing installed, so it imports only modules that need the standard library alone.
"""

import ast
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
sys.path.insert(0, str(SOURCE))

from pushtrace.hw import classes, constant_bank, packets, qmd, tables  # noqa: E402
from pushtrace.hw.fields import Field, covered_bits, fields_from_table  # noqa: E402
from pushtrace.hw.volatile_fields import has_compared_words, volatile_qmd_bits  # noqa: E402

SCHEMA = SOURCE / "pushtrace/trace/schema.py"
C_TYPES = {
    "Bool": "bool {}",
    "U8": "uint8_t {}",
    "I32": "int32_t {}",
    "I64": "int64_t {}",
    "U64": "uint64_t {}",
    "I64x3": "int64_t {}[3]",
    "I64x6": "int64_t {}[6]",
}
LAUNCHING = re.compile("PCAS|INLINE_QMD")
SYNCHRONISING = re.compile("SEMAPHORE|SEM_|WFI|WAIT_FOR_IDLE|MEM_OP|FLUSH|INTERRUPT|INVALIDATE|NOTIFY")
WORD_BITS = 32


def identifier(name: str) -> str:
    return name.replace("(", "_").replace(")", "")


def enumeration(name: str, members: Iterable[str]) -> str:
    return f"enum {name} {{\n" + "".join(f"    {member},\n" for member in members) + "};"


def array(declaration: str, rows: Iterable[str]) -> str:
    return f"{declaration} = {{\n" + "".join(f"    {row},\n" for row in rows) + "};"


def schema_header() -> Iterator[str]:
    """`class Calls` becomes `struct calls_row`, and `EventKind.PUSH` becomes `EVENT_KIND_PUSH`."""
    yield f"#define SCHEMA_CHECKSUM {zlib.crc32(SCHEMA.read_bytes())}u"
    for node in ast.parse(SCHEMA.read_bytes()).body:
        if not isinstance(node, ast.ClassDef):
            continue
        name = re.sub("(?<=.)(?=[A-Z])", "_", node.name).lower()
        columns = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        members = [ast.unparse(each) for each in node.body if isinstance(each, ast.Assign)]
        if members:
            yield enumeration(name, (f"{name.upper()}_{member}" for member in members))
        else:
            lines = (C_TYPES[ast.unparse(c.annotation)].format(ast.unparse(c.target)) for c in columns)
            yield f"struct {name}_row {{\n" + "".join(f"    {line};\n" for line in lines) + "};"


def is_closed(field: Field, siblings: Iterable[Field]) -> bool:
    """Whether a field takes only its named values.

    A header that names a single value gives a special case, not a list. Fields that share bits are
    alternatives, of which only one is in force.
    """
    others = covered_bits(other for other in siblings if other is not field)
    return 1 < len(field.enums) <= field.mask and not others & field.mask << field.low


class HardwareTables:
    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self.method_keys: dict[str, None] = {}
        self.qmd_keys: dict[str, None] = {}
        self._lists: dict[tuple[str, tuple[str, ...]], str] = {}
        self._definitions: list[str] = []

    def _name(self, name: str) -> str:
        self.names[name] = None
        return f"NAME_{identifier(name)}"

    def _list(self, element: str, rows: Iterable[str]) -> str:
        """A pointer and a count. Equal lists are defined once."""
        key = element, tuple(rows)
        if key[1] and key not in self._lists:
            self._lists[key] = f"list_{len(self._lists)}"
            self._definitions.append(array(f"static const {element} {self._lists[key]}[]", key[1]))
        return f"{self._lists.get(key, 'NULL')}, {len(key[1])}"

    def _fields(self, fields: tuple[Field, ...]) -> str:
        def row(field: Field) -> str:
            values = (f"{{{number}u, {self._name(name)}}}" for number, name in field.enums.items())
            return (
                f"{{{self._list('struct named_value', values)}, {self._name(field.name)}, {field.low}, "
                f"{field.mask:#x}u, {int(is_closed(field, fields))}}}"
            )

        return self._list("struct field", map(row, fields))

    def _class(self, number: int) -> str:
        prefix = "COPY_" if classes.is_kind(number, classes.Kind.COPY) else ""
        specs, slots = [], {}
        for name, row in tables.rows(f"class_{number:04x}").items():
            fields = fields_from_table(row["fields"])
            category = "SYNCHRONISATION" if SYNCHRONISING.search(name) else "SETUP"
            category = "DESCRIPTOR" if LAUNCHING.search(name) else category
            self.method_keys[prefix + name] = None
            spare = ~covered_bits(fields) & 0xFFFF_FFFF
            specs.append(
                f"{{{self._fields(fields)}, {self._name(name)}, METHOD_{prefix}{name}, {row['offset']}, "
                f"{row.get('stride', 0)}, {spare:#x}u, CATEGORY_{category}, "
                f"{int(any(is_closed(field, fields) for field in fields))}, "
                f"{int(not has_compared_words(name, False, False))}}}"
            )
            for index in range(row.get("length", 1)):
                slots[(row["offset"] + index * row.get("stride", 0)) // packets.WORD] = len(specs)
        by_word = (str(slots.get(word, 0)) for word in range(max(slots) + 1))
        methods = self._list("struct method_spec", specs).partition(",")[0]
        shared_bytes = classes.SHARED_KIB.get(number, 0) << 10
        return f"{{{number:#x}, {methods}, {self._list('uint16_t', by_word)}, {shared_bytes}}}"

    def _qmd_layout(self, version: str) -> str:
        fields, covered = qmd.layout_of(version)
        self.qmd_keys |= dict.fromkeys(fields)
        size, stamp_offset, stamp, first_class = qmd.VERSION_FACTS[version]
        masks = (
            ", ".join(f"{bits >> low & 0xFFFF_FFFF:#x}u" for low in range(0, 8 * size, WORD_BITS))
            for bits in (covered, volatile_qmd_bits(version))
        )
        slots = (f"[QMD_{identifier(name)}] = {slot}" for slot, name in enumerate(fields, 1))
        return (
            f'{{"{version}", {size}, {stamp_offset}, {stamp}, {first_class:#x}, '
            f"{self._fields(tuple(fields.values()))}, {{{'}, {'.join(masks)}}}, {{{', '.join(slots)}}}}}"
        )

    def _architecture(self, name: str) -> str:
        host, compute, copy = classes.ARCHITECTURES[name]
        introduced = self._list("uint32_t", map(hex, classes.INTRODUCED_BY[name]))
        own_address = constant_bank.HopperField.CODE_ADDRESS.offset if name == "hopper" else 0
        bank = constant_bank.ARGUMENTS_OFFSET[name], own_address
        present = self._list("uint32_t", map(hex, classes.CLASSES_OF[name]))
        shared_bytes = max(classes.SHARED_KIB.get(number, 0) for number in classes.CLASSES_OF[name]) << 10
        usual_qmd = qmd.VERSIONS.index(qmd.USUAL_VERSION[name])
        return (
            f'{{"{name}", {host:#x}, {compute:#x}, {copy:#x}, {introduced}, {bank[0]}, {bank[1]}, '
            f"{present}, {shared_bytes}, &qmd_layouts[{usual_qmd}]}}"
        )

    def _escape_layout(self, key: str, members: dict[str, list[int]]) -> str:
        name, size = key.split("/")
        rows = (f'{{"{member}", {offset}, {width}}}' for member, (offset, width) in members.items())
        return f'{{"{name}", {size}, {self._list("struct member", rows)}}}'

    def source(self) -> Iterator[str]:
        numbers = [number for number in range(1 << 16) if number & 0xFF in set(classes.Kind)]
        escapes = tables.rows("rm_structs").items()
        lists = {
            "struct gpu_class gpu_classes": [
                self._class(number) for number in numbers if tables.exists(f"class_{number:04x}")
            ],
            "struct qmd_layout qmd_layouts": list(map(self._qmd_layout, qmd.VERSIONS)),
            "struct architecture architectures": list(map(self._architecture, classes.ARCHITECTURES)),
            "struct escape_layout escape_layouts": [self._escape_layout(*item) for item in escapes],
        }
        for table in ("class_names", "rm_escapes", "uvm_commands"):
            rows = sorted(tables.names(table).items())
            lists[f"struct numbered_name {table}"] = [f'{{{number:#x}, "{name}"}}' for number, name in rows]
        yield '#include "hw/tables.h"'
        yield from self._definitions
        yield array("const char *const name_texts[]", ("NULL", *(f'"{name}"' for name in self.names)))
        for declaration, items in lists.items():
            yield array(f"const {declaration}[]", items)
            yield f"const size_t {declaration.split()[-1]}_count = {len(items)};"

    def header(self) -> Iterator[str]:
        """After `source`, which collects the names."""
        yield enumeration("name", ("NO_NAME", *(f"NAME_{identifier(name)}" for name in self.names), "NAMES"))
        yield f"#define LONGEST_NAME {max(map(len, [*self.names, *tables.names('class_names').values()]))}"
        yield enumeration("method_key", (*(f"METHOD_{key}" for key in self.method_keys), "METHOD_KEYS"))
        keys = (f"QMD_{identifier(key)}" for key in self.qmd_keys)
        yield enumeration("qmd_key", ("NO_QMD_KEY", *keys, "QMD_KEYS"))
        yield enumeration("form", ("NO_FORM", *(f"FORM_{form.name} = {form.value}" for form in packets.Form)))


def main(folder: Path) -> None:
    hardware = HardwareTables()
    parts = {"hw_tables.c": hardware.source(), "hw_names.h": hardware.header(), "schema.h": schema_header()}
    for name, lines in parts.items():
        once = ["#pragma once"] if name.endswith(".h") else []
        (folder / name).write_text("\n".join(["/* Generated by generate.py. */", *once, *lines, ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
