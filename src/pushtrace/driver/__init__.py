"""Memory, channels and launches without libcuda: a client of NVIDIA's kernel module.

Only the names in `__all__` are public, and only `Device` is made directly. docs/driver.md is the manual.

The modules form layers, and each imports only from those listed before it:

- `abi`, `client`, `pages`, `gpu`: the kernel module's structures, ioctls and objects;
- `commands`, `grids`, `qmd_rows`, `links`, `image`: encoding commands, launches and cubins, without a GPU;
- `address_space`, `rules`, `raw_channel`, `context`: memory, and the submission of checked commands;
- `chains`, `device_state`: launches in memory, and one open device, made of those;
- `buffer`, `arguments`, `module`, `batch`, `channel`, `device`: the public classes.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pushtrace.driver.batch import Batch
    from pushtrace.driver.buffer import Buffer, Semaphore
    from pushtrace.driver.channel import Channel
    from pushtrace.driver.device import Device
    from pushtrace.driver.module import Kernel, Module
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that a user of the lower layers does not wait for the cubin reader."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = {"Kernel": "module", "Semaphore": "buffer"}.get(name, name.lower())
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)


__all__ = ["Batch", "Buffer", "Channel", "Device", "Kernel", "Module", "Semaphore"]
