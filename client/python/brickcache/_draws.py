"""Batches that draw on any number of volumes, as client/resample.h has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Triple
from ._connection import Connection, Source, on_connection
from ._tensors import GpuArray

WAVES = 6
_SHADING = {
    "background": 0,
    "hide_missing": 0,
    "scale": 1,
    "offset": 0,
    "low": -np.inf,
    "high": np.inf,
    "gamma": 1,
    "gain": 1,
    "noise": 0,
    "seed": 0,
}
_ROW = np.dtype(
    [
        ("source", "f8"),
        ("level", "f8"),
        ("matrix", "f8", (3, 4)),
        *((name, "f8") for name in _SHADING),
        ("waves", "f8", (WAVES, 7)),
    ]
)
_PLAIN = np.array([(0, 0, np.eye(3, 4), *_SHADING.values(), 0)], _ROW).view(np.float64)
_NAMES = {np.dtype(code): np.dtype(code).name for code in "bBhHiIlLfd"}  # NumPy takes long to find one.


def rows_of(numbers: NDArray[np.float64]) -> NDArray[Any]:
    """Records, whose fields are the last axis. NumPy copies plain numbers far sooner than records."""
    return numbers.view(_ROW)[..., 0]


def plain_numbers(*shape: int) -> NDArray[np.float64]:
    numbers = np.empty((*shape, len(_PLAIN)))
    numbers[...] = _PLAIN
    return numbers


def plain_rows(*shape: int) -> NDArray[Any]:
    """A record for each draw, which changes nothing yet."""
    return rows_of(plain_numbers(*shape))


@dataclass(frozen=True)
class Draws:
    sources: Sequence[Source]
    rows: NDArray[Any]
    shape: Triple
    order: int
    dtype: np.dtype[Any]

    def result_shape(self) -> tuple[int, ...]:
        return *self.rows.shape, *self.shape

    def into(self, out: NDArray[Any]) -> NDArray[Any]:
        on_connection(self.sources[0].daemon, lambda each: _native.resample(self._on(each), out))
        return out

    def to_gpu(self) -> GpuArray:
        def read(connection: Connection) -> GpuArray:
            wanted = self._on(connection)
            return GpuArray(
                _native.resample_to_gpu(wanted),
                self.result_shape(),
                self.dtype,
                connection.gpu_of(wanted[0][0]),
            )

        return on_connection(self.sources[0].daemon, read)

    def on_own_device(self) -> GpuArray | NDArray[Any]:
        on_host = self.sources[0].daemon.device == "host"
        return self.into(np.empty(self.result_shape(), self.dtype)) if on_host else self.to_gpu()

    def _on(
        self, connection: Connection
    ) -> tuple[list[_native.Volume], NDArray[np.float64], Triple, int, str]:

        numbers = self.rows.reshape(-1).view(np.float64).reshape(-1, _ROW.itemsize // 8)
        return connection.handles_of(self.sources), numbers, self.shape, self.order, _NAMES[self.dtype]
