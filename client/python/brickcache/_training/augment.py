"""The random changes to a patch, drawn as the numbers that the resampling kernel takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import Triple
from .._draws import WAVES
from .._errors import RequestError

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Each is drawn evenly from its range, for each patch. The default changes nothing."""

    flip: str = ""
    """The axes that are mirrored half of the time, such as "zyx"."""

    rotate: float | tuple[float, float, float] = 0
    """The most degrees about each axis, or about z, y and x."""

    scale: Range = (1, 1)
    """Above 1, things look larger."""

    elastic: float = 0
    """How far a smooth deformation moves voxels along each axis: the most root mean square, in the patch's voxels."""

    gain: Range = (1, 1)
    """With the next two, it is for images alone, after they are normalised, and is drawn for each channel."""

    gamma: Range = (1, 1)

    noise: float = 0
    """The most deviation of Gaussian noise."""

    chance: float = 1
    """That each of them, but for the flips, is applied to a patch."""

    def __post_init__(self) -> None:
        if not {*self.flip} <= {*"zyx"}:
            raise RequestError(f'flip must be letters of "zyx", not {self.flip!r}')
        for name in ("scale", "gain", "gamma"):
            ends = getattr(self, name)
            if np.shape(ends) != (2,) or not 0 < ends[0] <= ends[1] < np.inf:
                raise RequestError(f"{name} must be a lowest and a highest factor above 0, not {ends!r}")
        sizes = np.r_[self.rotate, self.elastic, self.noise]
        if (
            np.shape(self.rotate) not in ((), (3,))
            or not ((sizes >= 0) & np.isfinite(sizes)).all()
            or not 0 <= self.chance <= 1
        ):
            raise RequestError(
                "rotate (one number or three), elastic and noise must be 0 or more, and chance from 0 to 1"
            )

    def _stretches(self, random: np.random.Generator, count: int) -> NDArray[np.float64]:
        """A step of each patch along each axis, in steps of an unchanged one."""
        if not self.flip and tuple(self.scale) == (1, 1):
            return np.ones(3)
        flipped = random.random((count, 3)) < [0.5 * (axis in self.flip) for axis in "zyx"]
        return (1 - 2 * flipped) / self._drawn(random, (count, 1), *self.scale, 1)

    def _rotations(self, random: np.random.Generator, volumes: NDArray[np.int64]) -> NDArray[np.float64]:
        """For volumes of these shapes. A flat image stays in its plane."""
        flat, shares = volumes == 1, random.random((len(volumes), 4))
        if not np.count_nonzero(self.rotate):
            return np.eye(3)[None]
        allowed = (flat == flat.any(1, keepdims=True)) & (shares[:, 3:] < self.chance)
        angles = (2 * shares[:, :3] - 1) * np.radians(self.rotate) * allowed
        cos, sin = np.cos(angles), np.sin(angles)
        turns = np.zeros((len(volumes), 3, 3, 3))
        axis, one, other = np.array([[0, 1, 2], [1, 2, 0], [2, 0, 1]])
        turns[:, axis, axis, axis], turns[:, axis, one, one], turns[:, axis, other, other] = 1, cos, cos
        turns[:, axis, one, other], turns[:, axis, other, one] = -sin, sin
        return turns[:, 2] @ turns[:, 1] @ turns[:, 0]

    def _waves(self, random: np.random.Generator, count: int, shape: Triple) -> NDArray[Any] | None:
        """Each has from half a period to one and a half across the patch. A flat patch stays in its plane."""
        if not self.elastic:
            return None
        sizes, thick = self._drawn(random, (count, 1, 1), 0, self.elastic, 0), np.greater(shape, 1)
        amplitudes, directions = random.normal(size=(2, count, WAVES, 3))
        amplitudes *= sizes * thick / np.sqrt((amplitudes**2).sum(1, keepdims=True) / 2)
        periods = (
            directions
            / np.linalg.norm(directions, axis=2, keepdims=True)
            * random.uniform(0.5, 1.5, (count, WAVES, 1))
        )
        return np.concatenate(
            [amplitudes, 2 * np.pi * periods / shape, random.uniform(0, 2 * np.pi, (count, WAVES, 1))], 2
        )

    def _shade(self, random: np.random.Generator, rows: NDArray[Any]) -> None:
        if (*self.gain, *self.gamma, self.noise) == (1, 1, 1, 1, 0):
            return
        rows["gain"] = self._drawn(random, rows.shape, *self.gain, 1)
        rows["gamma"] = self._drawn(random, rows.shape, *self.gamma, 1)
        rows["noise"] = self._drawn(random, rows.shape, 0, self.noise, 0)
        rows["seed"] = random.random(rows.shape) * 2**53

    def _drawn(
        self, random: np.random.Generator, shape: tuple[int, ...], low: float, high: float, otherwise: float
    ) -> NDArray[np.float64]:
        share, luck = random.random((2, *shape))
        return np.where(luck < self.chance, low + share * (high - low), otherwise)
