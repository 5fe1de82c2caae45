"""Batches of random patches from a data set, for training."""

import operator
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import patch_shape
from .._daemon import Daemon
from .._draws import plain_rows
from .._errors import ChangedError, RequestError
from .._mixing import draws_on
from .._read_ahead import read_ahead
from . import statistics
from .augment import Augment
from .cases import Case, CaseFiles, Matrix
from .normalizing import Normalize, checked_normalize, normalize_row

_REOPENS = 5


def _own_daemon() -> Daemon:
    """Under torchrun, each rank has its own GPU."""
    import torch

    rank = int(os.environ.get("LOCAL_RANK", "-1"))
    return Daemon(device=rank) if 0 <= rank < torch.cuda.device_count() else Daemon()


def _shares(weights: ArrayLike, count: int) -> NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.shape != (count,) or not (values >= 0).all() or not 0 < values.sum() < np.inf:
        raise RequestError(f"weights must be {count} numbers of 0 or more, not all 0")
    return np.asarray(np.cumsum(values) / values.sum(), np.float64)


class Sampler:
    """Yields dictionaries of PyTorch tensors on the daemon's device, with the keys of the cases.

    Images are float32 and labels int64, of shape (batch_size, channels, *shape). "case" has each patch's index into `cases`.
    A batch depends only on the settings, the files and its number.

    Args:
        cases: Such as `{"image": [t1, t2], "label": seg}`, with paths, volumes or images.
        steps: The batches in one pass of a `for` loop. The next pass goes on from there.
        labels: The keys whose volumes are labels. It may be left out if there is only one key besides "label".
        weights: How often each case is drawn. By default all alike.
        foreground: The share of patches that are centred on a voxel of the first labels that is not zero.
        classes: The values that count for that. Each that a case has is as likely as any other.
        spacing: Of the patches' voxels along z, y and x, in the unit of the files. By default each case's own.
        normalize: For each image channel. "zscore" gives a mean of 0 and a deviation of 1, and "nonzero" the same of the
            voxels that are not zero. "percentile" maps 0.5% to 99.5% to 0 to 1, and two real values map that window.
        rank, world_size: Which share of the batches this process takes. By default torchrun's.
        ahead: How many batches threads prepare meanwhile.
    """

    def __init__(
        self,
        cases: Sequence[CaseFiles],
        shape: int | ArrayLike,
        batch_size: int,
        *,
        steps: int = 250,
        labels: Collection[str] | None = None,
        weights: ArrayLike | None = None,
        foreground: float = 0,
        classes: Sequence[int] | None = None,
        spacing: float | ArrayLike | None = None,
        normalize: Normalize = "zscore",
        augment: Augment | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        ahead: int = 3,
        daemon: Daemon | None = None,
    ) -> None:
        self._shape, self._batch_size, self._steps, self._ahead = patch_shape(shape), batch_size, steps, ahead
        if labels is None:
            keys = {key for case in cases for key in case}
            if len(keys - {"label"}) > 1:
                raise RequestError(
                    f"say with labels= which of {sorted(keys)} are labels, or give labels=() if none is"
                )
            labels = keys & {"label"}
        self._labels = (labels,) if isinstance(labels, str) else tuple(labels)
        self._foreground, self._classes, self._normalize = foreground, classes, checked_normalize(normalize)
        self._spacing = None if spacing is None else np.asarray(spacing, np.float64)
        self._augment, self._seed, self._step = augment or Augment(), operator.index(seed), 0
        self._rank = int(os.environ.get("RANK", "0")) if rank is None else rank
        self._ranks = int(os.environ.get("WORLD_SIZE", "1")) if world_size is None else world_size
        self._files, self._daemon = [dict(case) for case in cases], daemon or _own_daemon()
        self._check_settings()
        self._shares = _shares(np.ones(len(cases)) if weights is None else weights, len(cases))
        with ThreadPoolExecutor(8) as threads:
            self._cases = list(threads.map(self._open, range(len(cases))))
        self._counts = {key: len(channels) for key, channels in self._cases[0].channels.items()}
        self._unit = next((case.first.spacing_unit for case in self._cases if case.first.spacing_unit), "")
        for index, case in enumerate(self._cases):
            self._check_case(index, case)

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        import torch

        if torch.utils.data.get_worker_info() is not None:
            raise RequestError(
                "a sampler reads ahead by itself, and each of a DataLoader's workers would repeat its batches"
            )
        for arrays in read_ahead(
            self._batch, range(self._step, (self._step // self._steps + 1) * self._steps), self._ahead
        ):
            self._step += 1
            batch = {key: torch.from_dlpack(array) for key, array in arrays.items()}
            yield {
                key: tensor.round().long() if key in self._labels and tensor.is_floating_point() else tensor
                for key, tensor in batch.items()
            }

    def state_dict(self) -> dict[str, int]:
        """It counts the batches that were yielded, not those that are ahead."""
        return {"seed": self._seed, "step": self._step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next `for` loop takes the rest of the pass that was under way."""
        self._seed, self._step = int(state["seed"]), int(state["step"])

    def _check_settings(self) -> None:
        spacing = self._spacing
        for holds, rule in (
            (self._files, "there must be a case"),
            (
                all({*self._labels} <= {*case} for case in self._files),
                f"each case must have the labels {self._labels}",
            ),
            (
                min(*self._shape, self._batch_size, self._steps) > 0,
                "shape, batch_size and steps must be 1 or more",
            ),
            (0 <= self._foreground <= 1, "foreground must be a share from 0 to 1"),
            (
                self._labels or not self._foreground,
                'foreground needs labels: give the cases the key "label", or name theirs with labels=',
            ),
            (
                self._foreground or self._classes is None,
                "classes are for the share of patches that foreground gives",
            ),
            (
                0 <= self._rank < self._ranks and self._seed >= 0,
                "rank must be below world_size, and it and seed 0 or more",
            ),
            (
                spacing is None or (spacing.shape in ((), (3,)) and (spacing > 0).all()),
                "spacing must be one number above 0, or three",
            ),
        ):
            if not holds:
                raise RequestError(rule)

    def _open(self, index: int, again: bool = False) -> Case:
        try:
            return Case(self._files[index], self._labels, self._daemon, again)
        except Exception as error:
            error.add_note(f"That is case {index}.")
            raise

    def _check_case(self, index: int, case: Case) -> None:
        counts = {key: len(channels) for key, channels in case.channels.items()}
        if counts != self._counts or "case" in counts:
            raise RequestError(
                f'case {index} has the channels {counts}, and the first {self._counts}: they must be alike, and no key "case"'
            )
        if self._spacing is not None and not np.isfinite(case.first.spacing or np.nan).all():
            raise RequestError(f"spacing is given, but {case.first!r} of case {index} does not say its own")
        units = {case.first.spacing_unit, self._unit} - {""}
        if self._spacing is not None and len(units) > 1:
            raise RequestError(
                f"spacing is given, but case {index} and an earlier one are in {' and '.join(sorted(units))}"
            )

    def _batch(self, step: int) -> dict[str, Any]:
        entropy = [self._seed, step * self._ranks + self._rank]
        picks = np.searchsorted(
            self._shares,
            np.random.default_rng([*entropy, 0]).random(self._batch_size) * self._shares[-1],
            "right",
        )
        attempt = 0
        while True:
            try:
                for index in {*picks.tolist()} if attempt else ():
                    self._check_case(index, case := self._open(index, again=True))
                    self._cases[index] = case
                cases = [self._cases[index] for index in picks]
                return self._read(cases, np.random.default_rng([*entropy, 1])) | {"case": picks}
            except ChangedError:
                if attempt == _REOPENS:
                    raise
                time.sleep(0.1 * attempt)
                attempt += 1

    def _read(self, cases: list[Case], random: np.random.Generator) -> dict[str, Any]:
        places = [self._place(case, random) for case in cases]
        arrays = {}
        for key, count in self._counts.items():
            volumes = [channel.volume for case in cases for channel in case.channels[key]]
            rows = plain_rows((len(cases), count))
            for case, (matrix, waves), own_rows in zip(cases, places, rows, strict=True):
                for channel, row in zip(case.channels[key], own_rows, strict=True):
                    row["matrix"], row["waves"] = (channel.from_first @ matrix)[:3], waves
                    if key not in self._labels:
                        self._augment._shade(random, row)
                    intensities = partial(case.figures, statistics.intensities, channel.volume)
                    normalize_row(
                        row, channel.volume, None if key in self._labels else self._normalize, intensities
                    )
            exact = key in self._labels and all(map(statistics.is_plain, volumes))
            if key in self._labels and not exact:
                self._require_small_labels(cases, key)
            draws = draws_on(
                volumes, rows, self._shape, int(key not in self._labels), np.dtype("i8" if exact else "f4")
            )
            arrays[key] = draws.on_own_device()
        return arrays

    @staticmethod
    def _require_small_labels(cases: list[Case], key: str) -> None:
        """Labels that are floats, or scaled, take their whole batch through float32."""
        for case in cases:
            for channel in case.channels[key]:
                if (
                    np.abs(case.figures(statistics.foreground, channel.volume)["classes"]).max(initial=0)
                    > 2**24
                ):
                    raise RequestError(
                        f"{channel.volume!r} has labels past 2^24, so all cases' must be plain integers"
                    )

    def _place(self, case: Case, random: np.random.Generator) -> tuple[Matrix, Matrix]:
        """From the patch's voxels to those of the case's first channel, and the waves that come before that."""
        own, shape = case.spacing, np.array(self._shape)
        steps = (own if self._spacing is None else self._spacing) * self._augment._stretch(random)
        matrix = np.eye(4)
        matrix[:3, :3] = self._augment._rotation(random, case.first.shape) * steps / own[:, None]
        pivot = shape // 2
        # So that an upright patch lies inside the volume or, if it is larger, around it.
        ends = np.sort([-pivot * steps / own, (shape - 1 - pivot) * steps / own], axis=0)
        first, last = np.sort(
            [np.ceil(-ends[0] - 1e-6), np.floor(np.subtract(case.first.shape, 1) - ends[1] + 1e-6)], axis=0
        )
        centre = random.integers(first, last, endpoint=True)
        luck, which_class, which_place = random.random(3)
        if luck < self._foreground:
            centre = self._on_foreground(case, which_class, which_place, centre)
        waves = self._augment._waves(random, self._shape)
        matrix[:3, 3] = centre - matrix[:3, :3] @ (pivot + np.sin(waves[:, 3:] @ [*pivot, 1]) @ waves[:, :3])
        return matrix, waves

    def _on_foreground(self, case: Case, which_class: float, which_place: float, otherwise: Any) -> Any:
        channel = case.channels[self._labels[0]][0]
        figures = case.figures(statistics.foreground, channel.volume)
        present = (
            figures["values"] if self._classes is None else np.intersect1d(figures["values"], self._classes)
        )
        if len(present) == 0:
            return otherwise
        value = present[int(which_class * len(present))]
        first, end = (
            np.searchsorted(figures["classes"], value),
            np.searchsorted(figures["classes"], value, "right"),
        )
        return np.linalg.solve(
            channel.from_first, [*figures["places"][first + int(which_place * (end - first))], 1]
        )[:3]
