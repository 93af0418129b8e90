"""The host's errors."""


class Error(RuntimeError):
    """What the host reported. `status` is its code, such as "not_found" for KW_NOT_FOUND."""

    status = "failed"


class InvalidArgumentError(Error, ValueError):
    pass


class OutOfRangeError(Error, IndexError):
    pass


class OutOfMemoryError(Error, MemoryError):
    pass


_STATUSES: dict[int, tuple[str, type[Error]]] = {
    2: ("invalid_argument", InvalidArgumentError),
    3: ("out_of_range", OutOfRangeError),
    4: ("out_of_memory", OutOfMemoryError),
    5: ("declined", Error),
    6: ("unavailable", Error),
    7: ("not_found", Error),
    8: ("bad_data", Error),
    9: ("limit", Error),
    10: ("cancelled", Error),
    11: ("device_error", Error),
}


def from_status(code: int, message: str) -> Error:
    status, kind = _STATUSES.get(code, ("failed", Error))
    error = kind(message)
    error.status = status
    return error
