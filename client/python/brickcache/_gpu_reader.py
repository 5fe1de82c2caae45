from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import ZEROS, Pad, padding_of, patch_shape, triples
from ._connection import Connection, on_connection
from ._indexing import select
from ._read_ahead import batches_of
from ._tensors import GpuArray

if TYPE_CHECKING:
    from ._volume import Volume


class GpuReader:
    """Reads a volume into arrays that are put together on the GPU. A call waits for the voxels, but not for the GPU."""

    def __init__(self, volume: "Volume") -> None:
        self._volume = volume

    def __getitem__(self, key: Any) -> GpuArray:
        selection = select(key, self._volume.shape)
        if selection.listed_axis is not None:
            raise IndexError("a GPU array cannot be had by a list or a mask: use patches")
        wanted = self._volume.level, selection.corners, selection.shape, selection.step, *ZEROS
        return self._array(
            lambda handle: handle.read_to_gpu(wanted), selection.result_shape(), self._volume.dtype
        )

    def patches(self, corners: ArrayLike, shape: int | ArrayLike, *, pad: Pad = 0) -> GpuArray:
        """As `Volume.patches`."""
        at, sides, dtype = triples(corners, "corners"), patch_shape(shape), self._volume.dtype
        wanted = self._volume.level, at, sides, (1, 1, 1), *padding_of(pad, dtype)
        return self._array(lambda handle: handle.read_to_gpu(wanted), (len(at), *sides), dtype)

    def batches(
        self, corners: Iterable[ArrayLike], shape: int | ArrayLike, *, pad: Pad = 0, ahead: int = 3
    ) -> Iterator[GpuArray]:
        """As `Volume.batches`."""
        return batches_of(partial(self.patches, pad=pad), corners, shape, ahead)

    def resample(self, matrices: ArrayLike, shape: int | ArrayLike, order: int = 1) -> GpuArray:
        """As `Volume.resample`."""
        return self._volume._draws(matrices, shape, order).to_gpu()

    def _array(
        self, fill: Callable[[_native.Volume], _native.Array], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> GpuArray:
        def read(connection: Connection) -> GpuArray:
            handle = connection.handle_of(self._volume._source)
            return GpuArray(fill(handle), shape, dtype, connection.gpu_of(handle))

        return on_connection(self._volume.daemon, read)
