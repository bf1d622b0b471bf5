"""Memory, channels and launches without libcuda: a client of NVIDIA's kernel module.

Only the names in `__all__` are public, and only `Device` is made directly. docs/driver.md is the manual.

The modules form layers, and each imports only from those listed before it:

- `abi`, `client`, `pages`, `gpu`: the kernel module's structures, ioctls and objects;
- `commands`, `grids`, `qmd_rows`, `links`, `image`: encoding commands, launches and cubins, without a GPU;
- `address_space`, `rules`, `raw_channel`, `context`: memory, and the submission of checked commands;
- `chains`, `device_state`: launches in memory, and one open device, made of those;
- `buffer`, `arguments`, `module`, `batch`, `channel`, `device`: the public classes.
"""

from pushtrace.driver.batch import Batch
from pushtrace.driver.buffer import Buffer, Semaphore
from pushtrace.driver.channel import Channel
from pushtrace.driver.device import Device
from pushtrace.driver.module import Kernel, Module

__all__ = ["Batch", "Buffer", "Channel", "Device", "Kernel", "Module", "Semaphore"]
