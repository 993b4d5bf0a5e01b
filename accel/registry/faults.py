"""Tells a kernel's own failure, which the next kernel may mend, from one that ends the load."""

from __future__ import annotations

from accel.spi import Device, Finding, Kernel, LaunchError
from accel.spi.text import exception_text


def raise_if_fatal(error: Exception, device: Device, kernel: Kernel | None = None) -> None:
    """After an illegal access a GPU refuses all work, and every later kernel would be blamed."""
    import torch

    if isinstance(error, LaunchError | MemoryError | torch.OutOfMemoryError):
        raise error
    try:
        torch.ones(1, device=device.torch_device).cpu()
    except RuntimeError:
        culprit = f"the {kernel.op} kernel {kernel.name}" if kernel else "a recorded step"
        way_out = f"--kernel {kernel.op}=NAME with another kernel" if kernel else "--enforce-eager"
        lost = Finding.error(
            "device-lost",
            f"{device.label} stopped working while it ran {culprit}: "
            f"{exception_text(error).splitlines()[0].rstrip('.')}.",
            f"Pass {way_out}, and report this with the output of `accel devices`.",
        )
        raise LaunchError(lost) from error
