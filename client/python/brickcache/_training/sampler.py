"""Batches of random patches from a data set, for training."""

import operator
import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import patch_shape
from .._daemon import Daemon
from .._draws import Draws, plain_numbers, rows_of
from .._errors import ChangedError, RequestError
from .._mixing import draws_on
from .._read_ahead import read_ahead
from . import statistics
from .augment import Augment
from .cases import Case, CaseFiles, Matrix
from .normalizing import Normalize, checked_normalize, clips, normalize_row
from .placing import Placer

_REOPENS = 5

# NumPy gives up the GIL in many small calls. Threads that all wait for it take twice as long as they do in turn.
_planning = threading.Lock()
os.register_at_fork(
    before=_planning.acquire, after_in_parent=_planning.release, after_in_child=_planning.release
)


class _Group(NamedTuple):
    """What stays the same for a case's channels under one key."""

    numbers: NDArray[np.float64]
    from_first: Matrix
    is_plain: bool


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
        self._placer = Placer(
            self._shape,
            self._spacing,
            self._augment,
            foreground,
            next(iter(self._labels), None),
            None if classes is None else tuple(map(int, classes)),
        )
        self._shares = _shares(np.ones(len(cases)) if weights is None else weights, len(cases))
        with ThreadPoolExecutor(8) as threads:
            self._cases = list(threads.map(self._open, range(len(cases))))
        self._counts = {key: len(channels) for key, channels in self._cases[0].channels.items()}
        self._unit = next((case.first.spacing_unit for case in self._cases if case.first.spacing_unit), "")
        for index, case in enumerate(self._cases):
            self._check_case(index, case)
        if classes is not None and not any(map(self._placer.foreground_of, self._cases)):
            raise RequestError(f"no case has any of the classes {[*classes]}")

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
        attempt = 0
        while True:
            random = np.random.default_rng(entropy)
            picks = np.searchsorted(self._shares, random.random(self._batch_size) * self._shares[-1], "right")
            try:
                for index in {*picks.tolist()} if attempt else ():
                    self._check_case(index, case := self._open(index, again=True))
                    self._cases[index] = case
                cases = [self._cases[index] for index in picks]
                return self._read(cases, random) | {"case": picks}
            except ChangedError:
                if attempt == _REOPENS:
                    raise
                time.sleep(0.1 * attempt)
                attempt += 1

    def _read(self, cases: list[Case], random: np.random.Generator) -> dict[str, Any]:
        # The first time, these read files.
        groups = [case.once("groups", self._groups) for case in cases]
        groups_by_key = {key: [each[key] for each in groups] for key in self._counts}
        for case in cases if self._foreground else ():
            self._placer.foreground_of(case)
        for key in self._labels:
            if not all(group.is_plain for group in groups_by_key[key]):
                self._require_small_labels(cases, key)
        with _planning:
            draws = self._draws(cases, groups_by_key, random)
        return {key: each.on_own_device() for key, each in draws.items()}

    def _draws(
        self, cases: list[Case], groups_by_key: dict[str, list[_Group]], random: np.random.Generator
    ) -> dict[str, Draws]:
        matrices, waves = self._placer.place(cases, random)
        draws = {}
        for key, groups in groups_by_key.items():
            is_label = key in self._labels
            rows = rows_of(np.array([group.numbers for group in groups]))
            rows["matrix"] = np.array([group.from_first for group in groups]) @ matrices[:, None]
            if waves is not None:
                rows["waves"] = waves[:, None]
            if not is_label:
                self._augment._shade(random, rows)
            if not is_label and tuple(self._augment.gamma) != (1, 1) and not clips(self._normalize):
                # Only a gamma needs the range.
                plain = rows["gamma"] == 1
                rows["low"][plain], rows["high"][plain] = -np.inf, np.inf
            exact = is_label and all(group.is_plain for group in groups)
            volumes = [channel.volume for case in cases for channel in case.channels[key]]
            dtype = np.dtype("i8" if exact else "f4")
            draws[key] = draws_on(volumes, rows, self._shape, int(not is_label), dtype)
        return draws

    def _groups(self, case: Case) -> dict[str, _Group]:
        return {key: self._group(case, key) for key in case.channels}

    def _group(self, case: Case, key: str) -> _Group:
        channels, is_label = case.channels[key], key in self._labels
        numbers = plain_numbers(len(channels))
        for channel, row in zip(channels, rows_of(numbers), strict=True):
            intensities = partial(case.figures, statistics.intensities, channel.volume)
            with_range = not is_label and tuple(self._augment.gamma) != (1, 1)
            normalize_row(
                row, channel.volume, None if is_label else self._normalize, intensities, with_range=with_range
            )
        return _Group(
            numbers,
            np.array([channel.from_first[:3] for channel in channels]),
            all(statistics.is_plain(channel.volume) for channel in channels),
        )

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
