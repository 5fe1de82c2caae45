"""What a sampler must know of a volume's values. It is computed once, and kept in the daemon's cache folder."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._connection import on_connection
from .._errors import RequestError
from .._volume import Volume

Figures = dict[str, NDArray[Any]]

_FOLDER = "statistics-1"
_FOLDER_BYTES = 256 << 20
_BLOCK = 256
_SAMPLED_PATCHES, _SAMPLED_SIDE = 1024, 32
_PLACES_FOR_CLASS, _PLACES_IN_ALL = 1024, 32768


def intensities(volume: Volume) -> Figures:
    """Of its real values, or of a fixed sample of them if it is large."""
    if volume.size <= _SAMPLED_PATCHES * _SAMPLED_SIDE**3:
        values = volume.real[...].ravel()
    else:
        sides = np.minimum(volume.shape, _SAMPLED_SIDE)
        corners = np.random.default_rng(0).integers(
            0, np.subtract(volume.shape, sides) + 1, (_SAMPLED_PATCHES, 3)
        )
        values = volume._real(volume.patches(corners, sides)).ravel()
    values = values[np.isfinite(values)]

    def moments(some: NDArray[Any]) -> NDArray[Any]:
        return np.array([some.mean(dtype=float), some.std(dtype=float)] if some.size else [0.0, 0.0])

    return {
        "zscore": moments(values),
        "nonzero": moments(values[values != 0]),
        "quantiles": np.quantile(values, [0, 0.005, 0.995, 1]).astype(float) if values.size else np.zeros(4),
    }


def is_plain(labels: Volume) -> bool:
    return (
        labels.dtype.kind != "f"
        and (labels.value_scale, labels.value_offset) == (1, 0)
        and not labels._missing
    )


def foreground(labels: Volume) -> Figures:
    """An even sample of each class's voxels, as `classes` in rising order and their `places`. `values` has each once."""
    random = np.random.default_rng(0)
    classes, ranks, places = np.empty(0, np.int64), np.empty(0), np.empty((0, 3), np.int64)
    for index in np.ndindex(*(-(-length // _BLOCK) for length in labels.shape)):
        corner = np.multiply(index, _BLOCK)
        block = _whole_numbers(labels, tuple(slice(first, first + _BLOCK) for first in corner))
        found = np.flatnonzero(block)
        own, which, counts = np.unique(block.flat[found], return_inverse=True, return_counts=True)
        # Each voxel draws a rank, and each class keeps its lowest. Most are seen at once to be too high.
        drawn = random.random(len(found))
        low = drawn < 2 * _PLACES_FOR_CLASS / counts[which]
        classes, ranks = np.r_[classes, own[which[low]].astype(np.int64)], np.r_[ranks, drawn[low]]
        places = np.r_[places, np.stack(np.unravel_index(found[low], block.shape), 1) + corner]
        order = np.lexsort((ranks, classes))
        in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        most = np.clip(_PLACES_IN_ALL // max(int(np.count_nonzero(in_class == 0)), 1), 1, _PLACES_FOR_CLASS)
        classes, ranks, places = (each[order[in_class < most]] for each in (classes, ranks, places))
    return {"values": np.unique(classes), "classes": classes, "places": places.astype(np.int32)}


def _whole_numbers(labels: Volume, box: tuple[slice, ...]) -> NDArray[Any]:
    if is_plain(labels):
        return np.asarray(labels[box])
    real = np.nan_to_num(labels.real[box])
    whole: NDArray[Any] = np.rint(real)
    # A scale factor leaves them a little off.
    if np.abs(real - whole).max() > 0.05 or np.abs(whole).max() > 2**24:
        raise RequestError(
            f"{labels!r} is given as labels, but its real values are not whole numbers of up to 2^24"
        )
    return whole


def kept(compute: Callable[[Volume], Figures], volume: Volume) -> Figures:
    source = volume._source
    # Its fingerprint does not cover its chunks.
    if source.checked_lazily():
        return compute(volume)
    folder = Path(os.fsdecode(on_connection(volume.daemon, lambda each: each.client.cache_folder())), _FOLDER)
    key = repr((compute.__name__, source.spec, source.version[0], volume.level))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as file:
        return dict(file)
    figures = compute(volume)
    # A client in a container may not be able to write there.
    with contextlib.suppress(OSError):
        _store(figures, path)
    return figures


def _store(figures: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        np.savez_compressed(file, **figures)
    os.replace(file.name, path)
    # One write in 256 looks at the whole folder.
    if path.name.startswith("00"):
        room = _FOLDER_BYTES
        for status, entry in sorted(
            ((entry.stat(), entry) for entry in path.parent.iterdir()), key=lambda each: -each[0].st_mtime
        ):
            if (room := room - status.st_size) < 0:
                entry.unlink()
