"""Finds a GPU, asks what it is, and gives it an address space and a doorbell."""

import contextlib
import mmap
import os
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from pushtrace.driver.abi import Struct, number_of
from pushtrace.driver.client import Client, Uvm
from pushtrace.driver.grids import SMS_IN_TPC
from pushtrace.driver.pages import PAGE, Pages
from pushtrace.errors import NoGpu, PushtraceError
from pushtrace.hw.classes import ARCHITECTURES, Architecture, Kind, architecture_of, class_name, is_kind
from pushtrace.hw.packets import WORD, words_of

ARCHITECTURE = "hopper"
GRAPHICS_ENGINE = 1
COPY_ENGINES: tuple[int, ...] = (*range(0x09, 0x13), *range(0x34, 0x3E))
"""NV2080_ENGINE_TYPE_COPY(i)."""

_USERMODE_CLASS = "HOPPER_USERMODE_A"
_USERMODE_BYTES, _DOORBELL_OFFSET = 0x10000, 0x90
_MAP_WRITE_ONLY, _MAP_RESERVE_ON_UNMAP = 2, 1 << 19
_MULTIPLE_ADDRESS_SPACES = 2
_EXTERNALLY_OWNED, _PAGE_FAULTING = 1 << 3, 1 << 6
_BINARY_UUID, _UUID_BYTES = 2, 16
_HEAP_FREE_KIB = 0x16

_COPY_CAPS_BYTES = 2
_SHARES_GRAPHICS, _READS_HOST_WELL, _WRITES_HOST_WELL, _REACHES_HOST = 0x01, 0x04, 0x08, 0x20


class _AttachedGpu(NamedTuple):
    path: str
    device: int
    subdevice: int
    uuid: bytes


def _reachable(client: Client) -> Iterator[tuple[str, Struct]]:
    """Yield the GPUs that may be opened, holding each open so that an idle one is not started twice."""
    for card in client.cards():
        path = f"/dev/nvidia{card['minor_number']}"
        try:
            node = os.open(path, os.O_RDWR | os.O_CLOEXEC)
        except OSError:
            continue
        try:
            yield path, card
        finally:
            os.close(node)


def _attach(client: Client, path: str, card: Struct, cleanup: contextlib.ExitStack) -> _AttachedGpu:
    # RM knows a GPU for as long as its node is open.
    cleanup.enter_context(client.opened(path))
    identity = client.control(client.handle, "NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2", gpuId=card["gpu_id"])
    device = client.allocate(
        client.handle,
        "NV01_DEVICE_0",
        "NV0080_ALLOC_PARAMETERS",
        deviceId=identity["deviceInstance"],
        hClientShare=client.handle,
        vaMode=_MULTIPLE_ADDRESS_SPACES,
    )
    cleanup.callback(client.free, client.handle, device)
    subdevice = client.allocate(device, "NV20_SUBDEVICE_0", "NV2080_ALLOC_PARAMETERS")
    gid = client.control(subdevice, "NV2080_CTRL_CMD_GPU_GET_GID_INFO", flags=_BINARY_UUID)
    return _AttachedGpu(path, device, subdevice, gid.raw("data")[:_UUID_BYTES])


def _find(client: Client, index: int, cleanup: contextlib.ExitStack) -> _AttachedGpu:
    """Attach to a GPU. CUDA_VISIBLE_DEVICES is obeyed, since the others may be someone else's."""
    wanted, hint = str(index), "`nvidia-smi -L` lists them"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        wanted = dict(enumerate(visible.split(","))).get(index, "").strip()
        hint = f"CUDA_VISIBLE_DEVICES is {visible!r}, and must name a whole GPU by its number or UUID"
    for number, (path, card) in enumerate(_reachable(client)):
        if wanted == str(number) or wanted.startswith("GPU-"):
            with contextlib.ExitStack() as attempt:
                found = _attach(client, path, card, attempt)
                if wanted == str(number) or f"GPU-{uuid.UUID(bytes=found.uuid)}".startswith(wanted):
                    cleanup.push(attempt.pop_all())
                    return found
    raise NoGpu(f"there is no GPU {index} that this process may open: {hint}")


class Gpu:
    """RM's and UVM's objects for one GPU. `cleanup` frees them."""

    def __init__(self, index: int, cleanup: contextlib.ExitStack) -> None:
        self.client = client = Client(cleanup)
        self.path, self.device, self.subdevice, self.uuid = _find(client, index, cleanup)
        name = client.control(self.subdevice, "NV2080_CTRL_CMD_GPU_GET_NAME_STRING").raw("ascii")
        self.name = name.partition(b"\0")[0].decode(errors="replace")
        self.classes = self._choose_classes()
        self.tpcs = self._count_tpcs()
        self.sms = self.tpcs * SMS_IN_TPC
        self.doorbell = self._map_doorbell(cleanup)
        """One 32-bit word, which can only be written."""
        self.va_space = client.allocate(
            self.device,
            "FERMI_VASPACE_A",
            "NV_VASPACE_ALLOCATION_PARAMETERS",
            flags=_EXTERNALLY_OWNED | _PAGE_FAULTING,
            vaBase=PAGE,
        )
        self.uvm = Uvm(client.abi, cleanup)
        self.uvm.call("UVM_REGISTER_GPU", gpu_uuid=self.uuid, rmCtrlFd=-1)
        self.call_uvm("UVM_REGISTER_GPU_VASPACE", hVaSpace=self.va_space)

    def call_uvm(self, command: str, /, **members: int) -> None:
        """Make a UVM call that names one of RM's objects, filling in the GPU and the client."""
        client = self.client
        self.uvm.call(command, gpuUuid=self.uuid, rmCtrlFd=client.node, hClient=client.handle, **members)

    def _choose_classes(self) -> Architecture:
        answer = self.client.control(self.device, "NV0080_CTRL_CMD_GPU_GET_CLASSLIST_V2")
        offered = words_of(answer.raw("classList"))[: answer["numClasses"]]
        newest = Architecture(
            *(
                max((number for number in offered if is_kind(number, kind)), default=0)
                for kind in (Kind.HOST, Kind.COMPUTE, Kind.COPY)
            )
        )
        if newest.compute != (needed := ARCHITECTURES[ARCHITECTURE]).compute:
            kind = architecture_of(newest.compute) or "unknown"
            raise PushtraceError(
                f"{self.name} has the compute class {class_name(newest.compute) or hex(newest.compute)} "
                f"({kind}): the driver needs a Hopper GPU"
            )
        for number in (*needed, number_of("class_names", _USERMODE_CLASS)):
            if number not in offered:
                raise PushtraceError(f"{self.name} does not offer {class_name(number)}: use a whole GPU")
        return needed

    def _count_tpcs(self) -> int:
        gpcs = self.client.control(self.subdevice, "NV2080_CTRL_CMD_GR_GET_GPC_MASK")["gpcMask"]
        return sum(
            self.client.control(self.subdevice, "NV2080_CTRL_CMD_GR_GET_TPC_MASK", gpcId=gpc)[
                "tpcMask"
            ].bit_count()
            for gpc in range(gpcs.bit_length())
        )

    def _map_doorbell(self, cleanup: contextlib.ExitStack) -> memoryview:
        usermode = self.client.allocate(
            self.subdevice, _USERMODE_CLASS, "NV_HOPPER_USERMODE_A_PARAMS", bBar1Mapping=True
        )
        pages = Pages(_USERMODE_BYTES)
        cleanup.callback(pages.release)
        with self.client.opened(self.path) as node:
            flags = _MAP_WRITE_ONLY | _MAP_RESERVE_ON_UNMAP
            self.client.prepare_mapping(node, self.subdevice, usermode, pages.size, flags)
            pages.map(node, mmap.PROT_WRITE)
        return cleanup.enter_context(pages.view()[_DOORBELL_OFFSET : _DOORBELL_OFFSET + WORD].cast("I"))

    def free_memory(self) -> int:
        """The bytes of video memory that no process has allocated."""
        answer = self.client.control(
            self.subdevice, "NV2080_CTRL_CMD_FB_GET_INFO_V2", fbInfoListSize=1, index=_HEAP_FREE_KIB
        )
        return answer["data"] << 10

    def copy_engine(self, *, from_host: bool) -> int:
        """Choose a copy engine that the graphics engine does not share, if possible one for each direction.

        An H100 marks none as better for a direction. This then takes the same two as libcuda.
        """
        answer = self.client.control(self.subdevice, "NV2080_CTRL_CMD_CE_GET_ALL_CAPS")
        caps = dict(zip(COPY_ENGINES, answer.raw("capsTbl")[::_COPY_CAPS_BYTES], strict=False))
        engines = [
            engine
            for index, engine in enumerate(COPY_ENGINES)
            if answer["present"] >> index & 1 and not caps[engine] & _SHARES_GRAPHICS
        ]
        if not engines:
            raise PushtraceError(f"{self.name} has no copy engine of its own: use a whole GPU")
        reader = max(engines, key=lambda e: (caps[e] & _READS_HOST_WELL, caps[e] & _REACHES_HOST))
        writer = max(
            engines, key=lambda e: (caps[e] & _WRITES_HOST_WELL, caps[e] & _REACHES_HOST, e != reader)
        )
        return reader if from_host else writer
