"""As `torch.cuda.amp.common`."""

from npukit._npu import devices

__all__ = ["amp_definitely_not_available"]


def amp_definitely_not_available() -> bool:
    """Returns True if there is no npu device, and so no mixed precision on one."""
    return not devices.is_available()
