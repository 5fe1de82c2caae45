"""From a NumPy index to the patches that hold its voxels. NumPy itself then shapes the result."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import RequestError

Triple = tuple[int, int, int]
Corners = Triple | NDArray[np.int64]
"""One corner, or n of them. A small read would spend most of its time on making the array."""

_ALL = slice(None)


class Selection(NamedTuple):
    corners: Corners
    shape: Triple
    step: Triple
    rest: tuple[Any, ...]
    """The index, restated for the voxels that were read."""

    listed_axis: int | None
    """The axis that a list indexes. Each of its planes is one patch."""

    def finish(self, patches: NDArray[Any]) -> Any:
        if self.listed_axis is None:
            return patches[self.rest]
        return np.moveaxis(patches.squeeze(1 + self.listed_axis), 0, self.listed_axis)[self.rest]

    def result_shape(self) -> tuple[int, ...]:
        return tuple(np.shape(np.broadcast_to(0, self.shape)[self.rest]))


def _out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _as_integer(item: Any) -> int | None:
    if type(item) is int:
        return item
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
    indexed = ellipses = 0
    for item in items:
        ellipses += item is Ellipsis
        indexed += item is not Ellipsis and item is not None
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if indexed > 3:
        raise IndexError(f"too many indices: the volume is 3-dimensional, but {indexed} were indexed")
    starts, lengths, steps = [0, 0, 0], list(shape), [1, 1, 1]
    rest: list[Any] = []
    listed: tuple[int, NDArray[np.int64]] | None = None
    axis = 0
    for item in items:
        if item is None or item is Ellipsis:
            rest.append(item)
            axis += 0 if item is None else 3 - indexed
            continue
        length = shape[axis]
        if isinstance(item, slice):
            taken = range(length)[item]
            starts[axis], lengths[axis] = taken.start, len(taken)
            steps[axis] = taken.step if len(taken) > 1 else 1
            rest.append(_ALL)
        elif (index := _as_integer(item)) is not None:
            if not -length <= index < length:
                raise _out_of_bounds(index, axis, length)
            starts[axis], lengths[axis] = index % length, 1
            rest.append(0)
        elif listed is None:
            indices = _listed(item, axis, length)
            planes, places = np.unique(indices, return_inverse=True)
            listed, lengths[axis] = (axis, planes), 1
            rest.append(places.reshape(indices.shape))
        else:
            raise IndexError("only one axis can have a list: for scattered voxels, use patches(corners, 1)")
        axis += 1
    sides, step = (lengths[0], lengths[1], lengths[2]), (steps[0], steps[1], steps[2])
    if listed is None:
        return Selection((starts[0], starts[1], starts[2]), sides, step, tuple(rest), None)
    corners = np.tile(np.array(starts, np.int64), (len(listed[1]), 1))
    corners[:, listed[0]] = listed[1]
    return Selection(corners, sides, step, tuple(rest), listed[0])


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
