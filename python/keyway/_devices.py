"""Devices, by PyTorch's names for them."""

from keyway import _core

_KINDS = {"cpu": 0, "cuda": 2}


def parse_device(device: object) -> tuple[int, int]:
    """The kind and the index of a string such as "cuda:1", or of a torch.device."""
    kind, _, index = str(device).partition(":")
    if kind not in _KINDS or not (index or "0").isdecimal():
        raise ValueError(f"{device!r} is no device of Keyway's; use cpu, cuda or cuda:N")
    return _KINDS[kind], int(index or 0)


def synchronize(device: object) -> None:
    """Waits for PyTorch's current stream, and raises if a kernel met a bad index on the device."""
    _core.synchronize(*parse_device(device))
