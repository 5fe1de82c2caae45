import math
import operator
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._connection import Connection, Source, Spec, on_connection
from ._daemon import Daemon
from ._errors import RequestError
from ._indexing import Corners, Triple, patch_shape, select, triples
from ._read_ahead import read_ahead
from ._tensors import Brick, GpuArray

Floats = tuple[float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """One level of a 3D array, with the axes z, y and x. It shows its file as it was at `brickcache.open`.

    It can be pickled, used from many threads, and used after a fork.
    """

    _source: Source
    _pyramid: tuple[tuple[Triple, Floats, Floats, Triple | None], ...]
    _spacing: Floats | None
    dtype: np.dtype[Any]
    array: str
    """The array's name in its file."""
    spacing_unit: str
    note: str
    """Anything else that is needed to make sense of the voxels. Usually empty."""
    value_scale: float
    """Voxels are as they are stored, and stand for `stored * value_scale + value_offset`."""
    value_offset: float
    time_points: int
    channels: int
    brick_size: int
    ghost: int
    level: int = 0
    ndim: int = field(default=3, init=False)

    @property
    def shape(self) -> Triple:
        return self._pyramid[self.level][0]

    @property
    def scale(self) -> Floats:
        """Voxel i of this level covers level 0 from `offset + i * scale` to `offset + (i + 1) * scale`."""
        return self._pyramid[self.level][1]

    @property
    def offset(self) -> Floats:
        return self._pyramid[self.level][2]

    @property
    def spacing(self) -> Floats | None:
        """Of this level's voxels. None, or NaN along an axis, if the file does not say."""
        if self._spacing is None:
            return None
        z, y, x = map(operator.mul, self._spacing, self.scale)
        return z, y, x

    @property
    def levels(self) -> tuple["Volume", ...]:
        """All resolutions, the finest first. Those that the file lacks are derived when they are read."""
        return tuple(replace(self, level=level) for level in range(len(self._pyramid)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> Triple:
        """The file's chunks, or a brick where it has none. Dask aligns its own to them, so that each is decoded once."""
        z, y, x = map(min, self._pyramid[self.level][3] or (self.brick_size,) * 3, self.shape)
        return z, y, x

    @property
    def brick_grid(self) -> Triple:
        """How many bricks the level has along each axis."""
        z, y, x = (-(-length // self.brick_size) for length in self.shape)
        return z, y, x

    @property
    def time(self) -> int:
        return self._source.spec.time

    @property
    def channel(self) -> int:
        return self._source.spec.channel

    @property
    def daemon(self) -> Daemon:
        """Its `device` is "host" or the GPU's UUID."""
        return self._source.daemon

    @property
    def gpu(self) -> "GpuReader":
        """Slices and patches as arrays on the daemon's GPU."""
        return GpuReader(self)

    def at(self, *, time: int | None = None, channel: int | None = None) -> "Volume":
        """Opens the same array and level at another time point or channel. Negative ones count from the end."""
        spec = replace(
            self._source.spec,
            time=self.time if time is None else _within(time, self.time_points, "time point"),
            channel=self.channel if channel is None else _within(channel, self.channels, "channel"),
        )
        return open_volume(self.daemon, spec).levels[self.level]

    def __getitem__(self, key: Any) -> Any:
        """As NumPy, but always a copy, and with a list or a mask along one axis at most."""
        selection = select(key, self.shape)
        return selection.finish(self._read(selection.corners, selection.shape, selection.step))

    def patches(self, corners: ArrayLike, shape: int | ArrayLike) -> NDArray[Any]:
        """An array of shape (n, *shape), from n lowest corners. They may lie anywhere: beyond the volume is zero."""
        return self._read(triples(corners, "corners"), patch_shape(shape), (1, 1, 1))

    def batches(
        self, corners: Iterable[ArrayLike], shape: int | ArrayLike, *, ahead: int = 3
    ) -> Iterator[NDArray[Any]]:
        """`patches` for each item of `corners`, in order, while threads read the next `ahead` of them."""
        return read_ahead(self.patches, corners, shape, ahead)

    def bricks(self, at: ArrayLike, *, timeout: float = 60) -> list[Brick]:
        """Leases n bricks where they are, all or none. `at` is of shape (n, 3), and counts bricks.

        Those beyond `brick_grid` are zero. Never write to one: that ends your process or its CUDA context.
        """
        positions = triples(at, "at")
        milliseconds = round(1000 * min(max(0, timeout), 4e6))

        def acquire(connection: Connection) -> list[Brick]:
            if connection.client.brick() != [self.brick_size, self.ghost]:
                raise RequestError("the daemon was restarted with other bricks: open the volume again")
            handle = connection.handle_of(self._source)
            gpu = None if connection.daemon.device == "host" else connection.gpu_of(handle)
            edge = self.brick_size + 2 * self.ghost
            return [
                Brick(each, edge, self.dtype, gpu)
                for each in handle.acquire(self.level, positions, milliseconds)
            ]

        return on_connection(self.daemon, acquire)

    def brick(self, z: int, y: int, x: int, *, timeout: float = 60) -> Brick:
        """As `bricks`, for one."""
        return self.bricks([(z, y, x)], timeout=timeout)[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a volume cannot be had as an array without a copy")
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __dask_tokenize__(self) -> tuple[str, int]:
        return self._source.token, self.level

    def __repr__(self) -> str:
        which = f"{self.array!r}, time {self.time}, channel {self.channel}, level {self.level}"
        return f"<brickcache.Volume {self._source.name!r} {which}: {self.shape} {self.dtype}>"

    def _read(self, corners: Corners, shape: Triple, step: Triple) -> NDArray[Any]:
        out = np.empty(shape if isinstance(corners, tuple) else (len(corners), *shape), self.dtype)
        if out.size > 0:
            on_connection(
                self.daemon,
                lambda each: each.handle_of(self._source).read(self.level, corners, shape, step, out),
            )
        return out


class GpuReader:
    """Reads a volume into arrays that are put together on the GPU. A call waits for the voxels, but not for the GPU."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume

    def __getitem__(self, key: Any) -> GpuArray:
        selection = select(key, self._volume.shape)
        if selection.listed_axis is not None:
            raise IndexError("a GPU array cannot be had by a list or a mask: use patches")
        return self._read(selection.corners, selection.shape, selection.step, selection.result_shape())

    def patches(self, corners: ArrayLike, shape: int | ArrayLike) -> GpuArray:
        """As `Volume.patches`."""
        at, sides = triples(corners, "corners"), patch_shape(shape)
        return self._read(at, sides, (1, 1, 1), (len(at), *sides))

    def batches(
        self, corners: Iterable[ArrayLike], shape: int | ArrayLike, *, ahead: int = 3
    ) -> Iterator[GpuArray]:
        """As `Volume.batches`."""
        return read_ahead(self.patches, corners, shape, ahead)

    def _read(self, corners: Corners, shape: Triple, step: Triple, result: tuple[int, ...]) -> GpuArray:
        volume = self._volume

        def read(connection: Connection) -> GpuArray:
            handle = connection.handle_of(volume._source)
            memory = handle.read_to_gpu(volume.level, corners, shape, step)
            return GpuArray(memory, result, volume.dtype, connection.gpu_of(handle))

        return on_connection(volume.daemon, read)


def _within(index: int, count: int, name: str) -> int:
    if not -count <= operator.index(index) < count:
        raise IndexError(f"there is no {name} {index}: the array has {count}")
    return operator.index(index) % count


def open_volume(daemon: Daemon, spec: Spec) -> Volume:
    def open_on(connection: Connection) -> Volume:
        handle = spec.open_on(connection.client)
        known = handle.describe()
        source = Source(
            connection.daemon,
            spec if spec.path == known["path"] else replace(spec, path=known["path"]),
            known["version"],
            os.urandom(16).hex(),
            os.fsdecode(known["shown_path"]),
        )
        connection.keep(source, handle)
        brick_size, ghost = connection.client.brick()
        return Volume(
            source,
            tuple(known["levels"]),
            known["spacing"] and tuple(known["spacing"]),
            np.dtype(known["dtype"]),
            os.fsdecode(known["array"]),
            os.fsdecode(known["spacing_unit"]),
            os.fsdecode(known["note"]),
            known["value_scale"],
            known["value_offset"],
            known["time_points"],
            known["channels"],
            brick_size,
            ghost,
        )

    return on_connection(daemon, open_on)
