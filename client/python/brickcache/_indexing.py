"""From a NumPy index to the patches that hold its voxels. NumPy itself then shapes the result."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import RequestError

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Selection:
    corners: NDArray[np.int64]
    shape: Triple
    step: Triple
    rest: tuple[Any, ...]
    """The index, restated for the voxels that were read."""

    listed_axis: int | None
    """The axis that a list indexes. Each of its planes is one patch."""

    def finish(self, patches: NDArray[Any]) -> Any:
        if self.listed_axis is None:
            return patches[0][self.rest]
        return np.moveaxis(patches.squeeze(1 + self.listed_axis), 0, self.listed_axis)[self.rest]

    def result_shape(self) -> tuple[int, ...]:
        return tuple(np.shape(np.broadcast_to(0, self.shape)[self.rest]))


def _out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _as_integer(item: Any) -> int | None:
    try:
        return None if isinstance(item, bool) or np.ndim(item) > 0 else operator.index(item)
    except TypeError:
        return None


def _listed(item: Any, axis: int, length: int) -> NDArray[np.int64]:
    indices = np.asarray(item)
    if indices.dtype == bool:
        if indices.shape != (length,):
            raise IndexError(
                f"a mask of shape {indices.shape} is not one along axis {axis} with size {length}"
            )
        return np.flatnonzero(indices)
    if indices.dtype.kind not in "iu" and indices.size > 0:
        raise IndexError(
            "only integers, slices, ..., None and one list of integers or booleans are valid indices"
        )
    for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= extreme < length:
            raise _out_of_bounds(extreme, axis, length)
    return indices.astype(np.int64) % length


def select(key: Any, shape: Triple) -> Selection:
    items = key if isinstance(key, tuple) else (key,)
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    indexed = sum(item is not Ellipsis and item is not None for item in items)
    if indexed > 3:
        raise IndexError(f"too many indices: the volume is 3-dimensional, but {indexed} were indexed")
    ranges = [range(length) for length in shape]
    rest: list[Any] = []
    listed_axis, planes = None, np.zeros(1, np.int64)
    axis = 0
    for item in items:
        if item is None or item is Ellipsis:
            rest.append(item)
            axis += 0 if item is None else 3 - indexed
            continue
        length = shape[axis]
        if isinstance(item, slice):
            ranges[axis] = ranges[axis][item]
            rest.append(slice(None))
        elif (index := _as_integer(item)) is not None:
            if not -length <= index < length:
                raise _out_of_bounds(index, axis, length)
            ranges[axis] = range(index % length, length)[:1]
            rest.append(0)
        elif listed_axis is None:
            listed_axis, ranges[axis] = axis, range(1)
            indices = _listed(item, axis, length)
            planes, places = np.unique(indices, return_inverse=True)
            rest.append(places.reshape(indices.shape))
        else:
            raise IndexError("only one axis can have a list: for scattered voxels, use patches(corners, 1)")
        axis += 1
    corners = np.tile(np.array([each.start for each in ranges], np.int64), (len(planes), 1))
    if listed_axis is not None:
        corners[:, listed_axis] = planes
    z, y, x = (len(each) for each in ranges)
    dz, dy, dx = (each.step if len(each) > 1 else 1 for each in ranges)
    return Selection(corners, (z, y, x), (dz, dy, dx), tuple(rest), listed_axis)


def triples(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = np.asarray(values)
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
    sides: Any = [shape] * 3 if np.ndim(shape) == 0 else shape
    if len(sides) != 3 or min(sides) < 0:
        raise RequestError(f"a patch's shape must be one length or three, none negative, not {shape!r}")
    z, y, x = map(operator.index, sides)
    return z, y, x
