"""Where the patches of a batch lie. All are worked out at once, since Python takes longer for one than the GPU does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import Triple
from . import statistics
from .augment import Augment
from .cases import Case, Matrix


@dataclass(frozen=True)
class Placer:
    shape: Triple
    spacing: NDArray[np.float64] | None
    augment: Augment
    foreground: float
    labels: str | None
    classes: tuple[int, ...] | None

    def place(self, cases: Sequence[Case], random: np.random.Generator) -> tuple[Matrix, Matrix | None]:
        """From each patch's voxels to those of its case's first channel, and the waves that come before that."""
        own, volumes = np.array([case.spacing for case in cases]), np.array([case.shape for case in cases])
        steps = (own if self.spacing is None else self.spacing) * self.augment._stretches(random, len(cases))
        turns = self.augment._rotations(random, volumes) * steps[..., None, :] / own[:, :, None]
        shape = np.array(self.shape)
        pivot = shape // 2
        # So that an upright patch lies inside the volume or, if it is larger, around it.
        steps = steps / own
        ends = -pivot * steps, (shape - 1 - pivot) * steps
        first, last = np.ceil(-np.minimum(*ends) - 1e-6), np.floor(volumes - 1 - np.maximum(*ends) + 1e-6)
        shares = random.random((len(cases), 6))
        centres = np.minimum(first, last) + np.floor(shares[:, :3] * (np.abs(last - first) + 1))
        for index, (case, (luck, which_class, which_place)) in enumerate(
            zip(cases, shares[:, 3:].tolist(), strict=True)
        ):
            if luck < self.foreground and (classes := self.foreground_of(case)):
                places = classes[int(which_class * len(classes))]
                centres[index] = places[int(which_place * len(places))]
        waves = self.augment._waves(random, len(cases), self.shape)
        moved = (
            pivot
            if waves is None
            else pivot + (np.sin(waves[..., 3:] @ [*pivot, 1])[:, None] @ waves[..., :3])[:, 0]
        )
        matrices = np.zeros((len(cases), 4, 4))
        matrices[:, :3, :3], matrices[:, :3, 3], matrices[:, 3, 3] = (
            turns,
            centres - (turns @ moved[..., None])[..., 0],
            1,
        )
        return matrices, waves

    def foreground_of(self, case: Case) -> list[NDArray[Any]]:
        """For each class that counts and that the case has, places in its first channel."""

        def find(case: Case) -> list[NDArray[Any]]:
            channel = case.channels[str(self.labels)][0]
            figures = case.figures(statistics.foreground, channel.volume)
            to_first = np.linalg.inv(channel.from_first)
            places = figures["places"] @ to_first[:3, :3].T + to_first[:3, 3]
            each = np.split(places, np.searchsorted(figures["classes"], figures["values"]))[1:]
            return [
                some
                for value, some in zip(figures["values"].tolist(), each, strict=True)
                if self.classes is None or value in self.classes
            ]

        return case.once("foreground", find)
