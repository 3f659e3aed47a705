"""The GPU op handler."""

from .base import Accelerator, DeviceModel


class GpuModel(DeviceModel):
    """What planning knows of a GPU."""


def find_gpus() -> tuple[list[Accelerator], str | None]:
    """A handler for each GPU, and if there is none, why, with the cure."""
    return [], "CuPy is not installed"
