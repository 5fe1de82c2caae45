"""The reader plugin that napari.yaml names: a file's arrays as multiscale layers."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._connection import on_connection
from ._errors import NotFoundError, RequestError, UnreadableError
from ._image import Image
from ._indexing import as_integer, axes_of, in_bounds
from ._opening import arrays, open_image
from ._training.cases import METERS
from ._volume import Volume

Layer = tuple[Any, dict[str, Any], str]

_MOST_LAYERS = 32

# In 3D, napari draws the coarsest level that it was given, from one texture.
_COARSEST_VOXELS, _COARSEST_SIDE = 2**26, 2048

_COLORS = ("green", "magenta", "cyan", "yellow", "red", "blue")


@dataclass(frozen=True)
class _Part:
    """Some of one channel. napari slices in several steps, so nothing is read until it asks for an array."""

    image: Image
    real: bool
    picks: tuple[int | range, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if isinstance(pick, range))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.image.real.dtype if self.real else self.image.dtype

    def __getitem__(self, key: Any) -> Any:
        places = [place for place, pick in enumerate(self.picks) if isinstance(pick, range)]
        picks: list[Any] = [*self.picks]
        for axis, item in axes_of(key, self.ndim, "layer"):
            if item is Ellipsis:
                continue
            index = None if isinstance(item, slice) else as_integer(item)
            if axis is None or (index is None and not isinstance(item, slice)):
                return np.asarray(self)[key]
            picks[places[axis]] = picks[places[axis]][
                item if index is None else in_bounds(index, axis, self.shape[axis])
            ]
        part = replace(self, picks=tuple(picks))
        return part if part.ndim else np.asarray(part)[()]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        key = tuple(_slice_of(pick) if isinstance(pick, range) else pick for pick in self.picks)
        return np.asarray((self.image.real if self.real else self.image)[key], dtype)


def _slice_of(pick: range) -> slice:
    return slice(pick.start, None if pick.stop < 0 else pick.stop, pick.step) if pick else slice(0)


def _levels_of(image: Image) -> list[Image]:
    fits = (
        math.prod(each.shape[2:]) <= _COARSEST_VOXELS and max(each.shape[2:]) <= _COARSEST_SIDE
        for each in image.levels
    )
    return [*image.levels[: next((index + 1 for index, small in enumerate(fits) if small), None)]]


def _placement(volume: Volume, axes: str) -> dict[str, Any]:
    """napari cannot slice a slanted volume, so one that is turned keeps only its spacing."""
    affine = volume.affine
    scale = np.linalg.norm(affine[:3, :3], axis=0)
    upright = np.allclose(affine[:3, :3], np.diag(scale), rtol=0, atol=1e-6 * scale.min())
    known = np.isfinite(volume.spacing or [np.nan] * 3) & (volume.spacing_unit in METERS)
    along = {"t": (1.0, 0.0, "pixel")} | {
        name: (float(scale[i]), float(affine[i, 3] * upright), volume.spacing_unit if known[i] else "pixel")
        for i, name in enumerate("zyx")
    }
    scales, translations, units = zip(*(along[name] for name in axes), strict=True)
    return {"scale": scales, "translate": translations, "units": units, "axis_labels": tuple(axes)}


def _contrast(volume: Volume) -> tuple[float, float]:
    """From the preview. napari would derive the coarsest level to find it."""
    stored = np.array(on_connection(volume.daemon, lambda each: each.handle_of(volume._source).preview()))
    values = stored[np.isfinite(stored)] * volume.value_scale + volume.value_offset
    if values.size == 0:
        return 0, 1
    for low, high in np.quantile(values, [[0.001, 0.999], [0, 1]]).tolist():
        if low < high:
            return low, high
    return min(low, 0), max(high, 0) or (0 if low else 1)


def _layers_of(image: Image, name: str) -> list[Layer]:
    times, channels, depth = image.shape[:3]
    axes = "t" * (times > 1) + "z" * (depth > 1) + "yx"
    layers: list[Layer] = []
    for channel, (label, color) in enumerate(zip(image.channel_names, image.channel_colors, strict=True)):
        volume = image.volume(0, channel)
        labels = volume._labels and volume.dtype.kind != "f"
        real = not labels and (
            (volume.value_scale, volume.value_offset) != (1, 0) or volume.missing_value is not None
        )
        levels = [
            _Part(
                level,
                real,
                (
                    range(times) if times > 1 else 0,
                    channel,
                    range(level.shape[2]) if depth > 1 else 0,
                    *map(range, level.shape[3:]),
                ),
            )
            for level in _levels_of(image)
        ]
        options = {
            "name": label or (f"{name} {channel}" if channels > 1 else name),
            "multiscale": len(levels) > 1,
            **_placement(volume, axes),
        }
        if not labels:
            options["contrast_limits"] = _contrast(volume)
            options["colormap"] = color or (_COLORS[channel % len(_COLORS)] if channels > 1 else "gray")
            options["blending"] = "additive" if channels > 1 else "translucent_no_depth"
        layers.append((levels if len(levels) > 1 else levels[0], options, "labels" if labels else "image"))
    return layers


def _read(paths: str | list[str]) -> list[Layer]:
    layers: list[Layer] = []
    for path in [paths] if isinstance(paths, str) else paths:
        names = arrays(path)
        if len(names) > _MOST_LAYERS:
            raise RequestError(
                f"{path} has {len(names)} arrays: choose one with brickcache.open_image, or drop its own folder"
            )
        stem = os.path.basename(path.rstrip("/"))
        for name in names:
            image = open_image(path, name)
            if len(layers) + image.shape[1] > _MOST_LAYERS:
                raise RequestError(
                    f"{path} would make over {_MOST_LAYERS} layers: choose some with brickcache.open_image"
                )
            layers += _layers_of(image, name if len(names) > 1 else stem)
    return sorted(layers, key=lambda layer: layer[2] == "labels")


def reader_for(path: str | list[str]) -> Callable[[str | list[str]], list[Layer]] | None:
    """None for a folder that has no volume, so that napari tries its other readers. A file's own error is shown."""
    for folder in filter(os.path.isdir, [path] if isinstance(path, str) else path):
        try:
            arrays(folder)
        except (NotFoundError, UnreadableError):
            return None
    return _read
