"""Memory, channels and launches without libcuda: a client of NVIDIA's kernel module.

Only the names in `__all__` are public, and only `Device` is made directly. docs/driver.md is the manual.
"""

from pushtrace.driver.batch import Batch
from pushtrace.driver.buffer import Buffer, Semaphore
from pushtrace.driver.channel import Channel
from pushtrace.driver.device import Device
from pushtrace.driver.module import Kernel, Module

__all__ = ["Batch", "Buffer", "Channel", "Device", "Kernel", "Module", "Semaphore"]
