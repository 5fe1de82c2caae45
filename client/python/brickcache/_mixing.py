"""Patches from many volumes in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import output, patch_shape, triples
from ._connection import Connection, on_connection
from ._draws import Draws
from ._errors import RequestError
from ._tensors import GpuArray
from ._volume import Volume

Volumes = Sequence[Volume] | Sequence[Sequence[Volume]]


def draws_on(
    volumes: Sequence[Volume], rows: NDArray[Any], shape: int | ArrayLike, order: int, dtype: np.dtype[Any]
) -> Draws:
    """There is a volume for each of the rows, in their flat order."""
    flat = rows.reshape(-1)
    flat["source"], flat["level"] = np.arange(len(flat)), [volume.level for volume in volumes]
    return Draws([volume._source for volume in volumes], rows, patch_shape(shape), order, dtype)


def _crops(volumes: Volumes, corners: ArrayLike) -> tuple[Sequence[Volume], NDArray[np.int64]]:
    """All volumes in one list, and a corner for each, in an array that is shaped as the batch is."""
    at = triples(corners, "corners")
    flat: Any = volumes
    fits = len(flat) == len(at) > 0
    if fits and {*map(type, flat)} != {Volume}:
        groups = [[each] if isinstance(each, Volume) else list(each) for each in flat]
        flat, fits = (
            [volume for group in groups for volume in group],
            {*map(len, groups)} == {len(groups[0]) or -1},
        )
        at = at if isinstance(volumes[0], Volume) else at[:, None].repeat(len(groups[0]), 1)
    if not fits:
        raise RequestError("give a volume, or a list of as many channels, for each of one or more corners")
    if (types := [volume.dtype for volume in flat]).count(types[0]) < len(types):
        raise RequestError(f"the volumes must be of one type, not {' and '.join(sorted({*map(str, types)}))}")
    return flat, at


def patches(
    volumes: Volumes, corners: ArrayLike, shape: int | ArrayLike, *, out: NDArray[Any] | None = None
) -> NDArray[Any]:
    """A patch of each volume, at its corner: (n, *shape), or (n, channels, *shape) from lists of channels."""
    (flat, at), sides = _crops(volumes, corners), patch_shape(shape)
    result = output(out, (*at.shape[:-1], *sides), flat[0].dtype)
    # The CPU copies rows far sooner than it resamples them.
    for volume, corner, patch in zip(
        flat, at.reshape(-1, 1, 3), result.reshape(len(flat), 1, *sides), strict=True
    ):
        volume.patches(corner, sides, out=patch)
    return result


def gpu_patches(volumes: Volumes, corners: ArrayLike, shape: int | ArrayLike) -> GpuArray:
    """As `patches`, put together on the GPU. One request to the daemon serves them all."""
    (flat, at), sides = _crops(volumes, corners), patch_shape(shape)
    sources = [volume._source for volume in flat]

    def read(connection: Connection) -> GpuArray:
        handles = connection.handles_of(sources)
        memory = _native.crop_to_gpu(handles, [volume.level for volume in flat], at.reshape(-1, 3), sides)
        return GpuArray(memory, (*at.shape[:-1], *sides), flat[0].dtype, connection.gpu_of(handles[0]))

    return on_connection(sources[0].daemon, read)
