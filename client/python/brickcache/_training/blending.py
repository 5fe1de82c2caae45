"""Runs a model over the windows of one region, from front to back, and writes their weighted mean."""

import contextlib
import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import RequestError
from .._mixing import draws_on
from .._read_ahead import read_ahead
from .._volume import Volume
from .output import Output
from .windows import Region, Windows

Tensor = Any
Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Recipe:
    model: Function
    finish: Function | None
    windows: Windows
    batch_size: int
    shading: NDArray[Any]
    """A draw for each channel, which lacks only its place."""


class Blender:
    def __init__(self, recipe: Recipe, volumes: Sequence[Volume]) -> None:
        import torch

        self._torch: Any = torch
        self._recipe, self._volumes, self._windows = recipe, volumes, recipe.windows
        self._device = torch.from_dlpack(self._read(np.zeros((1, 3), np.int64), 1)).device
        self._model = recipe.model
        # The caller's own stays on its device, and in its mode.
        if isinstance(recipe.model, torch.nn.Module):
            self._model = copy.deepcopy(recipe.model).to(self._device).eval()

    def sample(self) -> tuple[int, NDArray[Any]]:
        """How many scores the model gives, and what is written of one window."""
        with self._torch.no_grad():
            corner = np.subtract(self._windows.volume, self._windows.shape) // 2
            scores = self._predict(self._read(corner[None], self._windows.shape))[0]
            return len(scores), self._finished(scores)

    def weights_digest(self) -> str:
        """Only a module's can be known."""
        digest = hashlib.sha256()
        for tensor in (
            self._model.state_dict().values() if isinstance(self._model, self._torch.nn.Module) else ()
        ):
            if isinstance(tensor, self._torch.Tensor):
                digest.update(tensor.cpu().contiguous().flatten().view(self._torch.uint8).numpy())
        return digest.hexdigest()

    def finish_digest(self, score_count: int) -> str:
        """Of what it makes of fixed scores of every size, which shows a threshold that has moved a little."""
        random = np.random.default_rng(0)
        sizes = np.repeat([1, -1, 10, -10, 100, 1e3, -1e3, 1e5], 8)[:, None, None]
        scores = self._torch.from_numpy((random.random((score_count, 64, 64, 64)) * sizes).astype("f4"))
        # It need not take scores that no model gives.
        with contextlib.suppress(Exception), self._torch.no_grad():
            return hashlib.sha256(self._finished(scores.to(self._device)).tobytes()).hexdigest()
        return ""

    def values_of(self, region: Region) -> NDArray[Any]:
        with self._torch.no_grad():
            ((_, values),) = self._layers(region, len(region[0]))
        return values

    def write(self, region: Region, output: Output, written: Callable[[int], None]) -> None:
        """A layer of chunks is compressed and written while the next is predicted."""

        def write(layer: Region, values: NDArray[Any]) -> None:
            output.write(layer, values)
            written(values[0].size)

        with ThreadPoolExecutor(1) as writer, self._torch.no_grad():
            writing = writer.submit(lambda: None)
            for layer, values in self._layers(region, output.chunk[0]):
                writing.result()
                writing = writer.submit(write, layer, values)
            writing.result()

    def _layers(self, region: Region, thickness: int) -> Iterator[tuple[Region, NDArray[Any]]]:
        torch, shape = self._torch, self._windows.shape
        weights = torch.from_numpy(self._windows.weights()).to(self._device)
        left, sums = region[0], None  # The last channel of the sums is that of the weights.
        for corner, scores in itertools.chain(
            self._predictions(region), [((region[0].stop + thickness, 0, 0), None)]
        ):
            while sums is not None and left and corner[0] >= left.start + thickness:
                done = left[:thickness]
                yield (
                    (done, region[1], region[2]),
                    self._finished(sums[:-1, : len(done)] / sums[-1, : len(done)]),
                )
                left = left[thickness:]
                for first in range(0, sums.shape[1], thickness):
                    later = sums[:, first + thickness : first + 2 * thickness]
                    sums[:, first : first + later.shape[1]] = later
                    sums[:, first + later.shape[1] : first + thickness] = 0
            if scores is None:
                return
            if sums is None:
                depth = min(thickness + shape[0], len(left))
                sums = scores.new_zeros((len(scores) + 1, depth, len(region[1]), len(region[2])))
            spans = list(zip(corner, shape, (left, region[1], region[2]), strict=True))
            own = tuple(slice(max(part.start - at, 0), min(part.stop - at, side)) for at, side, part in spans)
            place = tuple(
                slice(max(at - part.start, 0), min(at + side, part.stop) - part.start)
                for at, side, part in spans
            )
            sums[(slice(-1), *place)].addcmul_(scores[(slice(None), *own)], weights[own])
            sums[(-1, *place)] += weights[own]

    def _predictions(self, region: Region) -> Iterator[tuple[tuple[int, ...], Tensor]]:
        corners = itertools.product(*(self._windows.starts(axis, region[axis]) for axis in range(3)))
        batches = map(np.array, iter(lambda: list(itertools.islice(corners, self._recipe.batch_size)), []))
        for at, patches in read_ahead(lambda at: (at, self._read(at, self._windows.shape)), batches, 3):
            yield from zip(map(tuple, at.tolist()), self._predict(patches), strict=True)

    def _read(self, corners: NDArray[np.int64], shape: Any) -> Any:
        rows = np.tile(self._recipe.shading, (len(corners), 1))
        rows["matrix"][..., 3] = corners[:, None]
        return draws_on([*self._volumes] * len(corners), rows, shape, 0, np.dtype("f4")).on_own_device()

    def _predict(self, patches: Any) -> Tensor:
        batch = self._torch.from_dlpack(patches)
        return self._checked("model", self._model(batch), (len(batch), None, *batch.shape[2:])).float()

    def _finished(self, scores: Tensor) -> NDArray[Any]:
        if self._recipe.finish:
            scores = self._checked("finish", self._recipe.finish(scores), (None, *scores.shape[1:]))
        values: NDArray[Any] = scores.cpu().numpy()
        return values.view(np.uint8) if values.dtype == bool else values

    def _checked(self, name: str, result: Any, shape: tuple[int | None, ...]) -> Tensor:
        got = tuple(result.shape) if isinstance(result, self._torch.Tensor) else None
        if (
            got is None
            or len(got) != len(shape)
            or any(side not in (None, own) for side, own in zip(shape, got, strict=True))
        ):
            wanted = ", ".join("channels" if side is None else str(side) for side in shape)
            raise RequestError(
                f"{name} must return one tensor of shape ({wanted}), not {got or type(result).__name__}"
            )
        return result
