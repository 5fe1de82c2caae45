"""Checks what callers give for patches, and puts it as the extension module takes it."""

import operator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import RequestError

Triple = tuple[int, int, int]
Pad = Literal["edge", "reflect"] | float
"""What lies beyond a volume: a stored value, or one of two modes of `numpy.pad`."""

ZEROS = (0, 0)
_INT64 = np.dtype(np.int64)


def triples(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.dtype is _INT64 and array.shape[1:] == (3,):
        return np.ascontiguousarray(array)
    if array.shape in ((0,), (0, 3)):
        return np.empty((0, 3), np.int64)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iu":
        raise RequestError(
            f"{name} must be integers of shape (n, 3), not {array.dtype} of shape {array.shape}"
        )
    if array.dtype == np.uint64:
        array = np.minimum(array, 2**63 - 1)  # So that it is refused, and does not wrap round.
    return np.ascontiguousarray(array, np.int64)


def patch_shape(shape: int | ArrayLike) -> Triple:
    if type(shape) is int and shape >= 0:
        return shape, shape, shape
    sides: Any = [shape] * 3 if not isinstance(shape, tuple) and np.ndim(shape) == 0 else shape
    if len(sides) != 3 or min(sides) < 0:
        raise RequestError(f"a patch's shape must be one length or three, none negative, not {shape!r}")
    z, y, x = map(operator.index, sides)
    return z, y, x


def padding_of(pad: Pad, dtype: np.dtype[Any]) -> tuple[int, int]:
    """Its mode, and the bits of its constant."""
    if isinstance(pad, str):
        if pad not in ("edge", "reflect"):
            raise RequestError(f'pad must be a number, "edge" or "reflect", not {pad!r}')
        return 1 if pad == "edge" else 2, 0
    if type(pad) is int and pad == 0:
        return ZEROS
    if dtype.kind != "f" and not (np.iinfo(dtype).min <= pad <= np.iinfo(dtype).max and pad == int(pad)):
        raise RequestError(f"pad={pad} is no value of {dtype}")
    return 0, int.from_bytes(np.array(pad, dtype).tobytes(), "little")


def matrices_of(matrices: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(matrices, np.float64)
    if array.shape == (0,):
        return np.empty((0, 3, 4))
    if array.shape[1:] == (4, 4) and np.allclose(array[:, 3], (0, 0, 0, 1), rtol=0, atol=1e-12):
        array = array[:, :3]
    if array.shape[1:] != (3, 4):
        raise RequestError(
            f"matrices must be of shape (n, 3, 4), or (n, 4, 4) with last rows of 0, 0, 0, 1, not {array.shape}"
        )
    return np.ascontiguousarray(array)


def resampled_type(order: int, stored: np.dtype[Any]) -> np.dtype[Any]:
    if order not in (0, 1):
        raise RequestError(f"order must be 0 or 1, not {order!r}")
    return np.dtype(np.float32) if order else stored


def output(out: NDArray[Any] | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not a {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise RequestError(f"out must be {dtype} of shape {shape}, not {out.dtype} of shape {out.shape}")
    if not (out.flags.c_contiguous and out.flags.writeable and out.flags.aligned):
        raise RequestError("out must be C-contiguous, aligned and writable")
    return out
