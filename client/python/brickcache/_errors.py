import os
import re


class Error(Exception):
    """The base of brickcache's errors."""

    code: str = "system"
    """As the daemon's metrics and the C interface name it."""


class RequestError(Error, ValueError):
    """The call makes no sense, or must say which array or axes it means."""

    code = "bad_request"


class NotFoundError(Error, FileNotFoundError):
    """There is no such file or array."""

    code = "not_found"


class UnreadableError(Error, OSError):
    """The file is damaged, or of a kind that cannot be read."""

    code = "unreadable"


class ChangedError(Error):
    """The file changed after the volume was opened. Open it again."""

    code = "changed"


class LimitError(Error):
    """It can never fit a quota, a budget or a limit."""

    code = "over_limit"


class TimedOutError(Error, TimeoutError):
    """Bricks did not come in time. The message says what they waited for."""

    code = "timed_out"


class DisconnectedError(Error, ConnectionError):
    """No daemon could be reached or started."""

    code = "disconnected"


class DeviceError(Error):
    """There is no GPU for it, or a CUDA call failed."""

    code = "device"


_KINDS = {kind.code: kind for kind in Error.__subclasses__()}
_KINDS |= {"ambiguous": RequestError, "unsupported": UnreadableError}


# An option stands after a space, and so no part of a usual name is taken for one.
_OPTION = re.compile(
    r"(?<![^ ])--(array|axes|shape|dtype|offset|close-gaps|device|gpu-memory|host-memory)(?![\w-])"
    r"(?: ([tczyx]+|\d+[KMGT])\b)?"
)


def _as_argument(option: re.Match[str]) -> str:
    value = "True" if option[1] == "close-gaps" else f'"{option[2]}"' if option[2] else ""
    return f"{option[1].replace('-', '_')}={value}"


def error_of(code: str, message: bytes) -> Error:
    """The extension module raises what this returns."""
    error = _KINDS.get(code, Error)(_OPTION.sub(_as_argument, os.fsdecode(message)))
    error.code = code
    return error
