"""Ioctls as lines of text and as JSON."""

import errno
from typing import Any

from pushtrace.hw.ioctls import describe_ioctl, status_name
from pushtrace.text.units import size
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import Ioctls
from pushtrace.verbs.dump.calls import span_text
from pushtrace.verbs.dump.templates import Document

_MEMBERS_SHOWN_ELSEWHERE = ("hClass", "cmd", "status", "Status")


def _document(data: bytes, row: Any, pid: int) -> Document:
    middle = row.data_at + row.argument_bytes
    arguments, parameters = data[row.data_at : middle], data[middle : middle + row.parameter_bytes]
    description = describe_ioctl("uvm" if row.is_uvm else "rm", row.request, arguments, parameters)
    status = None if row.status < 0 else row.status
    if status is None and row.has_returned and row.result >= 0:
        status = description.status
    return {
        "pid": pid,
        "call": row.call or None,
        "thread": row.thread,
        "device": "uvm" if row.is_uvm else "rm",
        "request": row.request,
        "name": description.name,
        "subject": description.subject,
        "begin_ns": row.begin_ns,
        "end_ns": row.end_ns if row.has_returned else None,
        "result": row.result if row.has_returned else None,
        "status": status,
        "fields": description.fields,
        "arguments": arguments.hex(),
        "parameters": parameters.hex(),
        "size_assumed": row.is_size_assumed,
    }


def ioctl_documents(batch: Batch, ioctls: Ioctls, pid: int) -> list[Document]:
    return [_document(batch.data, row, pid) for row in ioctls.tuples()]


def ioctl_line(ioctl: Document, origin_ns: int) -> str:
    fields, status, result = ioctl["fields"], ioctl["status"], ioctl["result"]
    words = [ioctl["name"], ioctl["subject"]]
    words += [f"{k}={value:#x}" for k, value in fields.items() if value and k not in _MEMBERS_SHOWN_ELSEWHERE]
    if result is not None and result < 0:
        words.append(f"= {errno.errorcode.get(-result, result)}")
    elif status is not None:
        words.append(f"= {status_name(status)}")
    facts = span_text(ioctl["begin_ns"], ioctl["end_ns"], origin_ns)
    if digits := ioctl["parameters"] or (ioctl["device"] == "uvm" and ioctl["arguments"]):
        facts += f"; {size(len(digits) // 2)} of parameters" + " (size assumed)" * ioctl["size_assumed"]
    return f"{' '.join(filter(None, words))}  [{facts}]"
