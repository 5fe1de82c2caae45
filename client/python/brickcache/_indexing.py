"""From a NumPy index to the patches that hold its voxels. NumPy itself then shapes the result."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arguments import Triple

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


def in_bounds(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index % length


def as_integer(item: Any) -> int | None:
    if type(item) is int:
        return item
    try:
        return None if isinstance(item, bool) or np.ndim(item) > 0 else operator.index(item)
    except TypeError:
        return None


def _indices_of(item: Any, axis: int, length: int) -> NDArray[np.int64]:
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
        in_bounds(extreme, axis, length)
    return indices.astype(np.int64) % length


def listed(item: Any, axis: int, length: int) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The planes that a list or a mask picks, each once, and the same index into those."""
    indices = _indices_of(item, axis, length)
    planes, places = np.unique(indices, return_inverse=True)
    return planes, places.reshape(indices.shape)


def axes_of(key: Any, rank: int, noun: str) -> list[tuple[int | None, Any]]:
    """Each item of an index, after the axis that it is for. `...` and `None` are for none."""
    items = key if isinstance(key, tuple) else (key,)
    indexed = ellipses = 0
    for item in items:
        ellipses += item is Ellipsis
        indexed += item is not Ellipsis and item is not None
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if indexed > rank:
        raise IndexError(f"too many indices: the {noun} is {rank}-dimensional, but {indexed} were indexed")
    found: list[tuple[int | None, Any]] = []
    axis = 0
    for item in items:
        if item is None or item is Ellipsis:
            found.append((None, item))
            axis += 0 if item is None else rank - indexed
        else:
            found.append((axis, item))
            axis += 1
    return found


def select(key: Any, shape: Triple) -> Selection:
    starts, lengths, steps = [0, 0, 0], list(shape), [1, 1, 1]
    rest: list[Any] = []
    listed_axis = None
    for axis, item in axes_of(key, 3, "volume"):
        if axis is None:
            rest.append(item)
        elif isinstance(item, slice):
            taken = range(shape[axis])[item]
            starts[axis], lengths[axis] = taken.start, len(taken)
            steps[axis] = taken.step if len(taken) > 1 else 1
            rest.append(_ALL)
        elif (index := as_integer(item)) is not None:
            starts[axis], lengths[axis] = in_bounds(index, axis, shape[axis]), 1
            rest.append(0)
        elif listed_axis is None:
            planes, places = listed(item, axis, shape[axis])
            listed_axis, lengths[axis] = axis, 1
            rest.append(places)
        else:
            raise IndexError("only one axis can have a list: for scattered voxels, use patches(corners, 1)")
    sides, step = (lengths[0], lengths[1], lengths[2]), (steps[0], steps[1], steps[2])
    if listed_axis is None:
        return Selection((starts[0], starts[1], starts[2]), sides, step, tuple(rest), None)
    corners = np.tile(np.array(starts, np.int64), (len(planes), 1))
    corners[:, listed_axis] = planes
    return Selection(corners, sides, step, tuple(rest), listed_axis)
