"""The field tables of the methods and QMDs that a report uses, for its script to read words by."""

from collections.abc import Iterable

from pushtrace.hw.classes import methods_of
from pushtrace.hw.fields import Field
from pushtrace.hw.methods import Method
from pushtrace.hw.qmd import layout_of

_WHOLE_WORD = 0xFFFF_FFFF


class Formats:
    def __init__(self) -> None:
        self.tables: list[dict[str, object]] = []
        self._indexes: dict[object, int] = {}

    def of_method(self, method: Method) -> int | None:
        """None for one whose words are only numbers."""
        spec = methods_of(method.class_number).get(method.offset)
        if not spec or all(field.mask == _WHOLE_WORD and not field.enums for field in spec.fields):
            return None
        return self._index((method.class_number, method.offset), spec.name, spec.fields)

    def of_qmd(self, version: str) -> int:
        return self._index(version, f"QMD {version}", layout_of(version).fields.values())

    def _index(self, key: object, name: str, fields: Iterable[Field]) -> int:
        if key not in self._indexes:
            self._indexes[key] = len(self.tables)
            rows = [
                {
                    "name": each.name,
                    "low": each.low,
                    "width": each.mask.bit_length(),
                    "enums": dict(each.enums),
                }
                for each in fields
            ]
            self.tables.append({"name": name, "fields": rows})
        return self._indexes[key]
