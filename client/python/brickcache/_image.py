"""All time points and channels of an array, as one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._indexing import as_integer, axes_of, in_bounds, listed
from ._volume import Floats, Volume, open_volume, require_unchanged, within


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """One level of an array, with the axes time, channel, z, y and x. It reads only what is sliced.

    It shows its file as it was at `brickcache.open_image`, and can be shared as a `Volume` can.
    """

    _first: Volume
    _opened: dict[tuple[int, int], Volume] = field(default_factory=dict)
    ndim: int = field(default=5, init=False)

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        return self._first.time_points, self._first.channels, *self._first.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._first.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def chunks(self) -> tuple[int, int, int, int, int]:
        return 1, 1, *self._first.chunks

    @property
    def level(self) -> int:
        return self._first.level

    @property
    def levels(self) -> tuple["Image", ...]:
        """All resolutions, the finest first."""
        return tuple(replace(self, _first=level) for level in self._first.levels)

    @property
    def spacing(self) -> Floats | None:
        """With the next three, that of the first time point and channel. `volume` gives the others'."""
        return self._first.spacing

    @property
    def spacing_unit(self) -> str:
        return self._first.spacing_unit

    @property
    def affine(self) -> NDArray[np.float64]:
        return self._first.affine

    @property
    def missing_value(self) -> float | None:
        return self._first.missing_value

    @property
    def channel_names(self) -> tuple[str | None, ...]:
        """None for each that the file does not name."""
        return tuple(name or None for name, _ in self._looks())

    @property
    def channel_colors(self) -> tuple[str | None, ...]:
        """As "#ff8000", or None."""
        return tuple(None if color is None else f"#{color:06x}" for _, color in self._looks())

    @property
    def real(self) -> "RealImage":
        """Slices of what the voxels stand for: scaled, and NaN where they are missing."""
        return RealImage(self)

    def volume(self, time: int = 0, channel: int | str = 0) -> Volume:
        """One time point of one channel, which may be given by its name."""
        if isinstance(channel, str):
            if self.channel_names.count(channel) != 1:
                raise KeyError(f"{channel!r} is not the name of one channel: they are {self.channel_names}")
            channel = self.channel_names.index(channel)
        place = within(time, self.shape[0], "time point"), within(channel, self.shape[1], "channel")
        if place == (0, 0):
            return self._first
        if place not in self._opened:
            source = self._first._source
            opened = open_volume(
                source.daemon, replace(source.spec, time=place[0], channel=place[1]), source.version[1]
            )
            # It may have other files than the first, and so another fingerprint.
            if opened._source.version[0] != source.version[0]:
                require_unchanged(self._first)
            self._opened[place] = opened
        return replace(self._opened[place], level=self.level)

    def __getitem__(self, key: Any) -> Any:
        """As NumPy, but always a copy, and with a list or a mask along one axis at most."""
        return self._gather(key, self.dtype, lambda volume: volume)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an image cannot be had as an array without a copy")
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __dask_tokenize__(self) -> tuple[str, tuple[str, int]]:
        return "image", self._first.__dask_tokenize__()

    def __repr__(self) -> str:
        first = self._first
        return f"<brickcache.Image {first._source.name!r} {first.array!r}, level {self.level}: {self.shape} {self.dtype}>"

    def _looks(self) -> tuple[tuple[str, int | None], ...]:
        return self._first._looks or (("", None),) * self._first.channels

    def _gather(self, key: Any, dtype: np.dtype[Any], values_of: Callable[[Volume], Any]) -> Any:
        """Reads with every axis kept, and lets NumPy shape the result."""
        picks, rest = _picks_of(key, self.shape)
        times, channels = (
            np.arange(length)[pick] for length, pick in zip(self.shape[:2], picks[:2], strict=True)
        )
        spatial = tuple(picks[2:])
        sides = (
            len(range(n)[pick] if isinstance(pick, slice) else pick)
            for n, pick in zip(self.shape[2:], spatial, strict=True)
        )
        out = np.empty((len(times), len(channels), *sides), dtype)
        for place in np.ndindex(out.shape[:2] if out.size else (0, 0)):
            volume = self.volume(int(times[place[0]]), int(channels[place[1]]))
            if (volume.shape, volume.dtype) != (self._first.shape, self.dtype):
                raise ValueError(
                    f"{volume!r} has another shape or type than the first: read it by itself, with volume()"
                )
            values = values_of(volume)
            if values is volume and all(isinstance(pick, slice) for pick in spatial):
                volume.read(spatial, out=out[place])
            else:
                out[place] = values[spatial]
        return out[rest]


class RealImage:
    """An image's real values. See `Volume.real`."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self.shape, self.ndim, self.chunks = image.shape, image.ndim, image.chunks
        self.dtype = image.volume().real.dtype

    def __getitem__(self, key: Any) -> Any:
        return self._image._gather(key, self.dtype, lambda volume: volume.real)

    def __dask_tokenize__(self) -> tuple[str, tuple[str, tuple[str, int]]]:
        return "real", self._image.__dask_tokenize__()


def _picks_of(key: Any, shape: tuple[int, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """A slice or a flat list for each axis, and the index that turns what they pick into `array[key]`."""
    picks: list[Any] = [slice(None)] * len(shape)
    rest = []
    for axis, item in axes_of(key, len(shape), "image"):
        if axis is None:
            rest.append(item)
        elif isinstance(item, slice):
            picks[axis] = item
            rest.append(slice(None))
        elif (index := as_integer(item)) is not None:
            index = in_bounds(index, axis, shape[axis])
            picks[axis] = slice(index, index + 1)
            rest.append(0)
        elif all(isinstance(pick, slice) for pick in picks):
            picks[axis], places = listed(item, axis, shape[axis])
            rest.append(places)
        else:
            raise IndexError("only one axis can have a list")
    return picks, tuple(rest)
