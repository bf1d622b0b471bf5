"""The ioctls of NVIDIA's two kernel modules: the resource manager (RM) and unified memory (UVM)."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator

from pushtrace.driver.abi import Abi, Struct, number_of
from pushtrace.errors import NoGpu, PushtraceError
from pushtrace.hw.ioctls import status_name

CONTROL_NODE = "/dev/nvidiactl"
_UVM_NODE = "/dev/nvidia-uvm"
_READ_WRITE_REQUEST = 3 << 30 | ord("F") << 8
_REQUEST_SIZE_SHIFT = 16
_MOST_GPUS = 32
_FIRST_HANDLE = 0x7000_0001
"""A client names its own objects. This is clear of the ranges that RM keeps for itself."""

# nv_ioctl_rm_api_version_t is the one structure that every release must agree on.
_VERSION_QUERY = b"2"
_VERSION_OFFSET, _VERSION_BYTES = 8, 64

_CURES = {
    "NV_ERR_NO_MEMORY": "free some memory, or ask for less",
    "NV_ERR_INSUFFICIENT_RESOURCES": "free some buffers, or wait for the GPU's other users",
    "NV_ERR_STATE_IN_USE": "the GPU may be in exclusive mode, so wait for its other user",
    "NV_ERR_INSUFFICIENT_PERMISSIONS": "use a whole GPU, without MIG, that this user may open",
}
_USUAL_CURE = "see the kernel's log; MIG, vGPU and confidential computing are not supported"


def open_node(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CLOEXEC)
    except OSError as error:
        raise NoGpu(
            f"cannot open {path} ({error.strerror}): this needs an NVIDIA GPU, with its kernel modules loaded"
        ) from None


def _ioctl(node: int, request: int, data: bytearray, what: str) -> None:
    while True:
        try:
            fcntl.ioctl(node, request, data)
        except InterruptedError:
            continue
        except OSError as error:
            raise PushtraceError(f"{what} failed ({error.strerror}): {_USUAL_CURE}") from None
        return


def _escape(node: int, name: str, data: bytearray) -> None:
    request = _READ_WRITE_REQUEST | len(data) << _REQUEST_SIZE_SHIFT | number_of("rm_escapes", name)
    _ioctl(node, request, data, name)


def module_version(control_node: int) -> str:
    """The kernel module's version, such as "580.65.06". Every release answers this."""
    query = bytearray(_VERSION_QUERY.ljust(_VERSION_OFFSET + _VERSION_BYTES, b"\0"))
    _escape(control_node, "NV_ESC_CHECK_VERSION_STR", query)
    return query[_VERSION_OFFSET:].partition(b"\0")[0].decode(errors="replace")


def _require_success(status: int, what: str) -> None:
    if status:
        name = status_name(status)
        raise PushtraceError(f"the kernel module refused {what} with {name}: {_CURES.get(name, _USUAL_CURE)}")


class Client:
    """One root of RM's tree of objects. `cleanup` frees it, and with it all that is left below."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.node = open_node(CONTROL_NODE)
        cleanup.callback(os.close, self.node)
        self.version = module_version(self.node)
        self.abi = Abi(self.version)
        self._handles = itertools.count(_FIRST_HANDLE)
        root = self.abi.new("NVOS64_PARAMETERS", hClass=number_of("class_names", "NV01_ROOT_CLIENT"))
        self._call("NV_ESC_RM_ALLOC", root, "a new client")
        self.handle = root["hObjectNew"]
        cleanup.callback(self.free, self.handle, self.handle)

    def _call(self, escape: str, request: Struct, what: str) -> None:
        _escape(self.node, escape, request.data)
        _require_success(request["status"], what)

    def cards(self) -> list[Struct]:
        """Every GPU of the machine, in the order of the PCI bus, even those that a container hides."""
        size = len(self.abi.new("nv_ioctl_card_info_t").data)
        data = bytearray(size * _MOST_GPUS)
        _escape(self.node, "NV_ESC_CARD_INFO", data)
        starts = range(0, len(data), size)
        cards = (self.abi.read("nv_ioctl_card_info_t", memoryview(data)[start:]) for start in starts)
        return sorted(
            (card for card in cards if card["valid"]), key=lambda c: (c["domain"], c["bus"], c["slot"])
        )

    @contextlib.contextmanager
    def opened(self, path: str) -> Iterator[int]:
        """A fresh descriptor of a GPU's node or of the control node, which each can hold one mapping."""
        node = open_node(path)
        try:
            if path != CONTROL_NODE:
                owner = self.abi.new("nv_ioctl_register_fd_t", ctl_fd=self.node)
                _escape(node, "NV_ESC_REGISTER_FD", owner.data)
            yield node
        finally:
            os.close(node)

    def allocate(self, parent: int, class_name: str, struct: str | None = None, /, **members: int) -> int:
        """Make an object, with the structure that its class takes, and return its handle."""
        parameters = self.abi.new(struct, **members) if struct else None
        request = self.abi.new(
            "NVOS64_PARAMETERS",
            hRoot=self.handle,
            hObjectParent=parent,
            hObjectNew=next(self._handles),
            hClass=number_of("class_names", class_name),
            pAllocParms=parameters.address if parameters else 0,
        )
        size = f" of {members['size']:,} bytes" if "size" in members else ""
        self._call("NV_ESC_RM_ALLOC", request, f"to allocate {class_name}{size}")
        return request["hObjectNew"]

    def free(self, parent: int, handle: int) -> None:
        request = self.abi.new(
            "NVOS00_PARAMETERS", hRoot=self.handle, hObjectParent=parent, hObjectOld=handle
        )
        self._call("NV_ESC_RM_FREE", request, "to free an object")

    def control(self, handle: int, command: str, /, **members: int) -> Struct:
        """Send a control, and return its parameters. The module refuses a structure of the wrong size."""
        # NVIDIA names the structure after the command, in one case without dropping the "CMD".
        stem = command if command.startswith("NVC36F") else command.replace("_CMD_", "_")
        parameters = self.abi.new(f"{stem}_PARAMS", **members)
        request = self.abi.new(
            "NVOS54_PARAMETERS",
            hClient=self.handle,
            hObject=handle,
            cmd=number_of("rm_controls", command),
            params=parameters.address,
            paramsSize=len(parameters.data),
        )
        self._call("NV_ESC_RM_CONTROL", request, command)
        return parameters

    def prepare_mapping(self, node: int, device: int, memory: int, size: int, flags: int) -> None:
        """Make the next mmap of `node` map this memory object."""
        request = self.abi.new(
            "nv_ioctl_nvos33_parameters_with_fd",
            hClient=self.handle,
            hDevice=device,
            hMemory=memory,
            length=size,
            flags=flags,
            fd=node,
        )
        self._call("NV_ESC_RM_MAP_MEMORY", request, f"to map {size:,} bytes")


class Uvm:
    """An address space of the module that owns the GPU's page tables. It ends with its descriptors."""

    def __init__(self, abi: Abi, cleanup: contextlib.ExitStack) -> None:
        self._abi = abi
        self._node = open_node(_UVM_NODE)
        cleanup.callback(os.close, self._node)
        self.call("UVM_INITIALIZE")
        # A second descriptor keeps the process's own address space alive for the first, where it must.
        keeper = open_node(_UVM_NODE)
        cleanup.callback(os.close, keeper)
        status = self._status_of(keeper, "UVM_MM_INITIALIZE", {"uvmFd": self._node})
        if status_name(status) != "NV_WARN_NOTHING_TO_DO":
            _require_success(status, "UVM_MM_INITIALIZE")

    def call(self, command: str, /, **members: int | bytes) -> None:
        _require_success(self._status_of(self._node, command, members), command)

    def _status_of(self, node: int, command: str, members: dict[str, int | bytes]) -> int:
        parameters = self._abi.new(f"{command}_PARAMS")
        for member, value in members.items():
            if member in parameters:  # Later releases do without some.
                parameters[member] = value
        _ioctl(node, number_of("uvm_commands", command), parameters.data, command)
        return parameters["rmStatus"]
