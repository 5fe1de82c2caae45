"""Sliding-window inference over a volume of any size, in this process or on a Dask cluster."""

import hashlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._arguments import patch_shape
from .._daemon import Daemon
from .._draws import plain_rows
from .._errors import ChangedError, RequestError
from .._volume import Volume, open_volume, require_unchanged
from .blending import Blender, Function, Recipe
from .cases import Named, relation, volumes_of
from .normalizing import Normalize, checked_normalize, normalize_row
from .output import Output
from .statistics import intensities, kept
from .windows import Region, Windows, regions_of

_REGIONS_FOR_WORKER = 4


# A worker's threads share its GPU, and `memory` is for one region.
_one_region = threading.Lock()


class _Progress:
    def __init__(self, report: bool | Callable[[int, int], object], total: int, done: int) -> None:
        self._report, self._total, self._done, self._before = report, total, done, done
        self._start = time.monotonic()
        self.add(0)

    def add(self, voxels: int) -> None:
        self._done += voxels
        if callable(self._report):
            self._report(self._done, self._total)
        elif self._report and sys.stderr.isatty():
            new = self._done - self._before
            minutes = (time.monotonic() - self._start) / 60 * (self._total - self._done) / max(new, 1)
            left = f", {math.ceil(minutes)} min left" if new else ""
            end = "\n" if self._done == self._total else ""
            print(
                f"\rPredicted {100 * self._done // self._total}%{left}\033[K",
                end=end,
                file=sys.stderr,
                flush=True,
            )


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    volumes: tuple[Volume, ...]
    output: Output
    as_of_ns: int

    def blender(self, daemon: Daemon | None = None) -> Blender:
        """Fingerprints name devices as one machine numbers them, so each opens the files for itself."""
        own = []
        for volume in self.volumes:
            opened = open_volume(daemon or volume.daemon, volume._source.spec, self.as_of_ns)
            if (opened._pyramid[0][0], opened.dtype) != (volume._pyramid[0][0], volume.dtype):
                raise ChangedError(
                    f"{volume._source.name}: it has changed, or is another file on this machine"
                )
            own.append(replace(opened, level=volume.level))
        return Blender(self.recipe, own)


def _predict_on_worker(job: _Job, region: Region) -> int:
    with _one_region:
        # Another worker may have died halfway through it.
        left = job.output.left_of(region)
        if left[0]:
            job.blender(Daemon()._settled()).write(left, job.output, lambda _: None)
    return math.prod(map(len, region))


def _predict_on_cluster(client: Any, job: _Job, regions: list[Region], progress: _Progress) -> None:
    from distributed import as_completed

    workers = sorted(client.nthreads())
    # A task and not scattered data, which would be lost with its worker.
    sent = client.submit(replace, job, pure=False)
    tasks = [
        client.submit(
            _predict_on_worker,
            sent,
            region,
            workers=workers[index * len(workers) // len(regions)] if workers else None,
            allow_other_workers=bool(workers),
            priority=-index,
            pure=False,
        )
        for index, region in enumerate(regions)
    ]
    try:
        for task in as_completed(tasks):
            progress.add(task.result())
    finally:
        client.cancel(tasks)


def _channels_of(source: Named | Sequence[Named]) -> tuple[Volume, ...]:
    volumes = tuple(volumes_of(source, Daemon()))
    if not volumes:
        raise RequestError("the source has no volume")
    first = volumes[0]
    if first.size == 0:
        raise RequestError("the volume is empty")
    for volume in volumes[1:]:
        if (
            volume.shape != first.shape
            or volume.daemon != first.daemon
            or (relation(first, volume) != np.eye(4)).any()
        ):
            raise RequestError(
                f"the channels must have one shape, placement and daemon, but {volume!r} has not the first's"
            )
    return volumes


def predict(
    source: Named | Sequence[Named],
    model: Function,
    path: str | os.PathLike[str],
    window: int | ArrayLike,
    *,
    overlap: float = 0.25,
    blend: Literal["gaussian", "constant"] = "gaussian",
    batch_size: int = 4,
    finish: Function | None = None,
    normalize: Normalize = None,
    fill: float = 0,
    chunk: int | ArrayLike = 128,
    memory: str | int = "4G",
    client: Any = None,
    progress: bool | Callable[[int, int], object] = True,
) -> Path:
    """Runs a PyTorch model over windows of the source, and writes their blend to a new OME-Zarr at `path`.

    The same call takes up a run that was cut short. It needs PyTorch and zarr-python.

    Args:
        source: A path, a volume or an image, or a list of those as its channels.
        model: From float32 real values of shape (n, channels, *window) to scores of shape (n, k, *window).
        overlap: The share of a window that the next one covers too.
        finish: From blended scores of shape (k, z, y, x) to what is written, of any type and number of channels.
        normalize: As the `Sampler` that trained the model had it.
        fill: What the model sees where voxels are missing, or the volume is shorter than a window.
        chunk: The shape of the output's chunks.
        memory: For the blend, on the device of the daemon. With less, more windows are predicted twice.
        client: A `dask.distributed.Client`, whose workers see the source and `path` under the same names.
        progress: A line on a terminal, or a function of the voxels that are done and of all.
    """
    volumes, sides = _channels_of(source), patch_shape(window)
    shape = volumes[0].shape
    z, y, x = map(min, patch_shape(chunk), shape)
    if min(*sides, z, y, x, batch_size) < 1 or not 0 <= overlap < 1 or blend not in ("gaussian", "constant"):
        raise RequestError(
            'window, chunk and batch_size must be 1 or more, overlap from 0 to under 1, and blend "gaussian" or "constant"'
        )
    memory_bytes = _native.parse_size(str(memory))
    target = Path(path).expanduser().absolute()
    if os.path.lexists(target):
        raise FileExistsError(f"{target} is there already")
    windows = Windows(shape, sides, float(overlap), blend == "gaussian")
    normalize = checked_normalize(normalize)
    shading = plain_rows(len(volumes))
    for volume, row in zip(volumes, shading, strict=True):
        normalize_row(row, volume, normalize, partial(kept, intensities, volume), fill)
    recipe = Recipe(model, finish, windows, batch_size, shading)
    blender = Blender(recipe, volumes)
    score_count, written = blender.sample()
    output = Output(target, (z, y, x), len(written))
    sources = [(each._source.spec, each._source.version[0], each.level) for each in volumes]
    settings = {
        # A URL may have a password in it.
        "source": hashlib.sha256(repr(sources).encode()).hexdigest(),
        "model": blender.weights_digest(),
        "finish": blender.finish_digest(score_count),
        "window": sides,
        "overlap": windows.overlap,
        "blend": blend,
        "normalize": normalize,
        "fill": repr(float(fill)),
        "chunk": output.chunk,
    }
    as_of_ns = output.begin(volumes[0], written.dtype, settings)
    output.require_same_results(blender.values_of)
    job = _Job(recipe, volumes, output, as_of_ns)

    # The sums, and two layers on their way out.
    bytes_for_column = 4 * (score_count + 1) * min(sides[0] + 3 * z, 3 * shape[0])
    del blender
    at_least = 1 if client is None else _REGIONS_FOR_WORKER * len(client.nthreads())
    all_regions = map(
        output.left_of, regions_of(windows, output.chunk, memory_bytes // bytes_for_column, at_least)
    )
    regions = [region for region in all_regions if region[0]]
    total = math.prod(shape)
    meter = _Progress(progress, total, total - sum(math.prod(map(len, region)) for region in regions))
    if client is None:
        blender = job.blender()
        for region in regions:
            blender.write(region, output, meter.add)
    else:
        _predict_on_cluster(client, job, regions, meter)
    for volume in volumes:
        require_unchanged(volume)
    output.finish()
    return target
