"""The structures that `pushtrace.driver` passes to the kernel module, as each release lays them out."""

import re
from collections.abc import Mapping
from pathlib import Path

from tools.extract.compiler import evaluate
from tools.extract.sources import ESCAPES, SDK, UVM, UVM_COMMON, major, read_header

FIRST_RELEASE = 570

# By header: each structure, and the members that the driver sets or reads.
_RM = {
    f"{SDK}/nvos.h": {
        "NVOS00_PARAMETERS": "hRoot hObjectParent hObjectOld status",
        "NVOS54_PARAMETERS": "hClient hObject cmd params paramsSize status",
        "NVOS64_PARAMETERS": "hRoot hObjectParent hObjectNew hClass pAllocParms status",
        "NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS": "hVASpace engineType",
        "NV_CTXSHARE_ALLOCATION_PARAMETERS": "hVASpace flags",
        "NV_HOPPER_USERMODE_A_PARAMS": "bBar1Mapping",
        "NV_MEMORY_ALLOCATION_PARAMS": "owner type flags attr attr2 format size alignment",
        "NV_VASPACE_ALLOCATION_PARAMETERS": "flags vaBase",
        "NvNotification": "info32 status",
    },
    f"{ESCAPES}/nv-ioctl.h": {
        "nv_ioctl_card_info_t": "valid gpu_id minor_number pci_info.domain pci_info.bus pci_info.slot",
        "nv_ioctl_register_fd_t": "ctl_fd",
    },
    f"{ESCAPES}/nv-unix-nvos-params-wrappers.h": {
        "nv_ioctl_nvos33_parameters_with_fd": (
            "params.hClient params.hDevice params.hMemory params.length params.status params.flags fd"
        )
    },
    f"{SDK}/alloc/alloc_channel.h": {
        "NV_CHANNEL_ALLOC_PARAMS": (
            "hObjectError hObjectBuffer gpFifoOffset gpFifoEntries hContextShare hUserdMemory[0] "
            "userdOffset[0]"
        )
    },
    f"{SDK}/class/cl0080.h": {"NV0080_ALLOC_PARAMETERS": "deviceId hClientShare vaMode"},
    f"{SDK}/class/cl2080.h": {"NV2080_ALLOC_PARAMETERS": ""},
    f"{SDK}/class/clb0b5sw.h": {"NVB0B5_ALLOCATION_PARAMETERS": "engineType"},
    f"{SDK}/ctrl/ctrl0000/ctrl0000gpu.h": {"NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS": "gpuId deviceInstance"},
    f"{SDK}/ctrl/ctrl0080/ctrl0080gpu.h": {"NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS": "numClasses classList"},
    f"{SDK}/ctrl/ctrl2080/ctrl2080ce.h": {"NV2080_CTRL_CE_GET_ALL_CAPS_PARAMS": "capsTbl present"},
    f"{SDK}/ctrl/ctrl2080/ctrl2080fb.h": {
        "NV2080_CTRL_FB_GET_INFO_V2_PARAMS": "fbInfoListSize fbInfoList[0].index fbInfoList[0].data"
    },
    f"{SDK}/ctrl/ctrl2080/ctrl2080gpu.h": {
        "NV2080_CTRL_GPU_GET_GID_INFO_PARAMS": "flags data",
        "NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS": "gpuNameString.ascii",
    },
    f"{SDK}/ctrl/ctrl2080/ctrl2080gr.h": {
        "NV2080_CTRL_GR_GET_GPC_MASK_PARAMS": "gpcMask",
        "NV2080_CTRL_GR_GET_TPC_MASK_PARAMS": "gpcId tpcMask",
    },
    f"{SDK}/ctrl/ctrla06c.h": {"NVA06C_CTRL_GPFIFO_SCHEDULE_PARAMS": "bEnable"},
    f"{SDK}/ctrl/ctrlc36f.h": {"NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS": "workSubmitToken"},
}
_UVM = {
    f"{UVM}/uvm_linux_ioctl.h": {
        "UVM_CREATE_EXTERNAL_RANGE_PARAMS": "base length rmStatus",
        "UVM_FREE_PARAMS": "base length rmStatus",
        "UVM_INITIALIZE_PARAMS": "rmStatus",
        "UVM_MAP_EXTERNAL_ALLOCATION_PARAMS": (
            "base length perGpuAttributes[0].gpuUuid perGpuAttributes[0].gpuMappingType gpuAttributesCount "
            "rmCtrlFd hClient hMemory rmStatus"
        ),
        "UVM_MM_INITIALIZE_PARAMS": "uvmFd rmStatus",
        "UVM_REGISTER_CHANNEL_PARAMS": "gpuUuid rmCtrlFd hClient hChannel base length rmStatus",
        "UVM_REGISTER_GPU_PARAMS": "gpu_uuid rmCtrlFd rmStatus",
        "UVM_REGISTER_GPU_VASPACE_PARAMS": "gpuUuid rmCtrlFd hClient hVaSpace rmStatus",
        "UVM_UNREGISTER_CHANNEL_PARAMS": "gpuUuid hClient hChannel rmStatus",
    }
}
_CHANNEL_ERROR = re.compile(r"^#define\s+ROBUST_CHANNEL_(\w+)\s+\((\d+)\)", re.MULTILINE)

Row = dict[str, object]


def _is_gone(tree: Path, struct: str, path: str) -> bool:
    """UVM's structures lose members between releases. Any other loss stops the extraction."""
    if not struct.startswith("UVM_"):
        return False
    text = read_header(tree / UVM / "uvm_ioctl.h") + read_header(tree / UVM / "uvm_linux_ioctl.h")
    body = re.split(rf"\}}\s*{struct}\s*;", text)[0].rpartition("typedef")[2]
    return not re.search(rf"\b{path.partition('[')[0]}\b", body)


def _measure(tree: Path, wanted: Mapping[str, Mapping[str, str]], search: tuple[str, ...]) -> dict[str, Row]:
    questions = {
        struct: {
            path.rpartition(".")[2].removesuffix("[0]"): (
                f"offsetof({struct}, {path})",
                f"sizeof((({struct} *)0)->{path})",
            )
            for path in paths.split()
            if not _is_gone(tree, struct, path)
        }
        for structs in wanted.values()
        for struct, paths in structs.items()
    }
    answers = evaluate(
        [
            *(f"sizeof({struct})" for struct in questions),
            *(question for members in questions.values() for pair in members.values() for question in pair),
        ],
        [tree / header for header in wanted],
        [tree / folder for folder in search],
    )
    return {
        struct: {
            "size": answers[f"sizeof({struct})"],
            "members": {name: [answers[question] for question in pair] for name, pair in members.items()},
        }
        for struct, members in questions.items()
    }


def measure(tree: Path) -> dict[str, Row]:
    return _measure(tree, _RM, (SDK, ESCAPES)) | _measure(tree, _UVM, (UVM, UVM_COMMON))


def table(releases: Mapping[str, Mapping[str, Row]]) -> dict[str, object]:
    """The releases, and a row `STRUCT/RELEASE` for each that lays a structure out anew."""
    versions = sorted(releases, key=major)
    rows: dict[str, object] = {"releases": [major(version) for version in versions]}
    for struct in sorted(releases[versions[0]]):
        previous = None
        for version in versions:
            if releases[version][struct] != previous:
                rows[f"{struct}/{major(version)}"] = previous = releases[version][struct]
    return rows


def channel_errors(tree: Path) -> dict[str, str]:
    """The names of what an error notifier reports, which the kernel's log calls Xids."""
    found = _CHANNEL_ERROR.findall(read_header(tree / SDK / "nverror.h"))
    return {f"{int(number):#06x}": name for name, number in found if name != "LAST_ERROR"}
