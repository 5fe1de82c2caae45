import math
import operator
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._arguments import (
    ZEROS,
    Pad,
    Triple,
    matrices_of,
    output,
    padding_of,
    patch_shape,
    resampled_type,
    triples,
)
from ._connection import Connection, Source, Spec, on_connection
from ._daemon import Daemon
from ._draws import Draws, plain_rows
from ._errors import ChangedError, RequestError
from ._gpu_reader import GpuReader
from ._indexing import Corners, select
from ._read_ahead import batches_of
from ._tensors import Brick

Floats = tuple[float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """One level of a 3D array, with the axes z, y and x. It shows its file as it was at `brickcache.open`.

    It can be pickled, used from many threads, and used after a fork.
    """

    _source: Source
    _pyramid: tuple[tuple[Triple, Floats, Floats, Triple | None], ...]
    _spacing: Floats | None
    _transform: tuple[tuple[float, ...], ...] | None
    _missing: tuple[float, ...]
    _looks: tuple[tuple[str, int | None], ...]
    _labels: bool
    dtype: np.dtype[Any]
    array: str
    """The array's name in its file."""
    spacing_unit: str
    world: str
    """"RAS" or "LPS" if the x, y and z of `affine` point to those sides of a body. Otherwise empty."""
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
    def affine(self) -> NDArray[np.float64]:
        """4×4, from the z, y, x and 1 of this level's voxel to the z, y and x of its centre in the world.

        If the file does not say where it lies, the world is the voxels of level 0.
        """
        to_finest = np.diag([*self.scale, 1.0])
        to_finest[:3, 3] = np.add(self.offset, np.divide(self.scale, 2)) - 0.5
        return np.asarray(
            np.array([*(self._transform or np.eye(3, 4)), (0, 0, 0, 1)]) @ to_finest, np.float64
        )

    @property
    def missing_value(self) -> float | None:
        """The stored value that marks no data. `real` also knows a second one, if the file has that."""
        return self._missing[0] if self._missing else None

    @property
    def real(self) -> "RealValues":
        """Slices and patches of what the voxels stand for: scaled, and NaN where they are missing."""
        return RealValues(self)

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
    def gpu(self) -> GpuReader:
        """Slices and patches as arrays on the daemon's GPU."""
        return GpuReader(self)

    def at(self, *, time: int | None = None, channel: int | None = None) -> "Volume":
        """Opens the same array and level at another time point or channel. Negative ones count from the end."""
        spec = replace(
            self._source.spec,
            time=self.time if time is None else within(time, self.time_points, "time point"),
            channel=self.channel if channel is None else within(channel, self.channels, "channel"),
        )
        return open_volume(self.daemon, spec).levels[self.level]

    def __getitem__(self, key: Any) -> Any:
        """As NumPy, but always a copy, and with a list or a mask along one axis at most."""
        selection = select(key, self.shape)
        return selection.finish(self._read(selection.corners, selection.shape, selection.step))

    def read(self, key: Any, *, out: NDArray[Any]) -> NDArray[Any]:
        """`self[key]` straight into an array of yours, such as a pinned one. It takes no list or mask."""
        selection = select(key, self.shape)
        if selection.listed_axis is not None:
            raise IndexError("read takes no list or mask: use patches")
        dense = output(out, selection.result_shape(), self.dtype).reshape(selection.shape)
        self._read(selection.corners, selection.shape, selection.step, out=dense)
        return out

    def patches(
        self, corners: ArrayLike, shape: int | ArrayLike, *, pad: Pad = 0, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """An array of shape (n, *shape), from n lowest corners. They may lie anywhere: beyond the volume is `pad`."""
        return self._read(
            triples(corners, "corners"), patch_shape(shape), (1, 1, 1), padding_of(pad, self.dtype), out
        )

    def batches(
        self, corners: Iterable[ArrayLike], shape: int | ArrayLike, *, pad: Pad = 0, ahead: int = 3
    ) -> Iterator[NDArray[Any]]:
        """`patches` for each item of `corners`, in order, while threads read the next `ahead` of them."""
        return batches_of(partial(self.patches, pad=pad), corners, shape, ahead)

    def resample(
        self, matrices: ArrayLike, shape: int | ArrayLike, order: int = 1, *, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """A patch for each of n 3×4 matrices, which map its z, y, x and 1 to the volume's z, y and x.

        As `scipy.ndimage.affine_transform` with `mode="grid-constant"`. Order 1 gives float32, and 0 the stored type.
        """
        draws = self._draws(matrices, shape, order)
        return draws.into(output(out, draws.result_shape(), draws.dtype))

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

    def _read(
        self,
        corners: Corners,
        shape: Triple,
        step: Triple,
        padding: tuple[int, int] = ZEROS,
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        result = output(out, shape if isinstance(corners, tuple) else (len(corners), *shape), self.dtype)
        wanted = self.level, corners, shape, step, *padding
        if result.size > 0:
            on_connection(self.daemon, lambda each: each.handle_of(self._source).read(wanted, result))
        return result

    def _draws(self, matrices: ArrayLike, shape: int | ArrayLike, order: int) -> Draws:
        dtype, at = resampled_type(order, self.dtype), matrices_of(matrices)
        rows = plain_rows(len(at))
        rows["level"], rows["matrix"] = self.level, at
        return Draws([self._source], rows, patch_shape(shape), int(order), dtype)

    def _real(self, stored: Any) -> Any:
        values = np.array(stored, np.result_type(self.dtype, np.float32))
        if (self.value_scale, self.value_offset) != (1, 0):
            values *= self.value_scale
            values += self.value_offset
        for marker in self._missing:
            values[np.equal(stored, marker)] = np.nan
        return values[()]


class RealValues:
    """A volume's real values, as float32, or as float64 if the stored type has more digits than that."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self.shape, self.ndim, self.chunks = volume.shape, volume.ndim, volume.chunks
        self.dtype = np.result_type(volume.dtype, np.float32)

    def __getitem__(self, key: Any) -> Any:
        return self._volume._real(self._volume[key])

    def __dask_tokenize__(self) -> tuple[str, tuple[str, int]]:
        return "real", self._volume.__dask_tokenize__()


def within(index: int, count: int, name: str) -> int:
    if not -count <= operator.index(index) < count:
        raise IndexError(f"there is no {name} {index}: the array has {count}")
    return operator.index(index) % count


def open_volume(daemon: Daemon, spec: Spec, as_of_ns: int | None = None) -> Volume:
    """Where chunks are checked only as they are read, those newer than `as_of_ns` count as changed."""

    def open_on(connection: Connection) -> Volume:
        handle = spec.open_on(connection.client)
        known = handle.describe()
        if as_of_ns is not None and 0 < as_of_ns < known["version"][1]:
            handle = spec.open_on(connection.client, (known["version"][0], as_of_ns))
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
            known["transform"] and tuple(map(tuple, known["transform"])),
            tuple(marker for marker in known["missing_values"] if not math.isnan(marker)),
            tuple((name.decode(errors="replace"), color) for name, color in known["channel_looks"]),
            known["labels"],
            np.dtype(known["dtype"]),
            os.fsdecode(known["array"]),
            os.fsdecode(known["spacing_unit"]),
            known["world"],
            os.fsdecode(known["note"]),
            known["value_scale"],
            known["value_offset"],
            known["time_points"],
            known["channels"],
            brick_size,
            ghost,
        )

    return on_connection(daemon, open_on)


def require_unchanged(volume: Volume) -> None:
    """As far as an open can tell."""
    source = volume._source
    if open_volume(source.daemon, source.spec)._source.version[0] != source.version[0]:
        raise ChangedError(f"{source.name}: it changed after it was opened: open it again")
