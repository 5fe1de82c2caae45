"""The package's functions."""

import json
import operator
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._connection import Spec, on_connection
from ._daemon import Daemon
from ._errors import RequestError
from ._image import Image
from ._volume import Volume, open_volume

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _encoded(path: Path) -> bytes:
    return os.path.expanduser(os.fsencode(path))


def _count(value: int, name: str) -> int:
    if not 0 <= operator.index(value) < 2**63:
        raise RequestError(f"{name} must be a whole number from 0 up, not {value}")
    return operator.index(value)


def open(
    path: Path,
    array: str | None = None,
    *,
    axes: str = "",
    time: int = 0,
    channel: int = 0,
    labels: bool = False,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    offset: int | None = None,
    close_gaps: bool = False,
    device: str | int | None = None,
    gpu_memory: str | int | None = None,
    host_memory: str | int | None = None,
    daemon: Daemon | None = None,
) -> Volume:
    """Opens a volume through your daemon, which is started if need be.

    Args:
        path: A file, a folder of slices, or a Zarr's folder or URL.
        array: One of `arrays(path)`, if there are several.
        axes: A letter of "tczyx" for each stored axis, if there are more than three and the file does not name them.
        time, channel: Which of them. `Volume.at` gives the others.
        labels: Derived levels take the most frequent value, not the mean.
        shape, dtype, offset: For a file of bare voxels.
        close_gaps: Take a folder's slices in their order, whatever their numbers.
        device, gpu_memory, host_memory: Short for those of `daemon`.
    """
    given: dict[str, Any] = {"device": device, "gpu_memory": gpu_memory, "host_memory": host_memory}
    daemon = daemon or Daemon()
    if given := {name: value for name, value in given.items() if value is not None}:
        daemon = replace(daemon, **given)
    spec = Spec(
        _encoded(path),
        os.fsencode(array or ""),
        "".join(axes),
        _count(time, "time"),
        _count(channel, "channel"),
        bool(labels),
        tuple(_count(length, "a length") for length in shape),
        "" if dtype is None else np.dtype(dtype).str,
        -1 if offset is None else _count(offset, "offset"),
        bool(close_gaps),
    )
    return open_volume(daemon._settled(), spec)


def open_image(path: Path, array: str | None = None, **options: Any) -> Image:
    """Opens all time points and channels of an array. It takes the options of `open`, but for those two."""
    if given := options.keys() & {"time", "channel"}:
        raise TypeError(f"open_image takes no {given.pop()}: slice the image, or use its volume()")
    return Image(open(path, array, **options))


def arrays(path: Path, *, daemon: Daemon | None = None) -> list[str]:
    """The names of a file's volumes, for `open`. A format that has no names gives one empty name."""
    names = on_connection((daemon or Daemon())._settled(), lambda each: each.client.arrays(_encoded(path)))
    return [os.fsdecode(name) for name in names]


def stats(daemon: Daemon | None = None) -> dict[str, Any]:
    """The daemon's figures, as `brickcache stats --json` has them. It is started if need be."""
    figures: dict[str, Any] = json.loads(
        on_connection((daemon or Daemon())._settled(), lambda each: each.client.stats())
    )
    return figures
