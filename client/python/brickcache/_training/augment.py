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

    def _stretch(self, random: np.random.Generator) -> NDArray[np.float64]:
        """A step of the patch along each axis, in steps of an unchanged one."""
        flipped = np.array([axis in self.flip for axis in "zyx"]) & (random.random(3) < 0.5)
        return np.where(flipped, -1.0, 1.0) / self._drawn(random, *self.scale, 1)

    def _rotation(self, random: np.random.Generator, volume: Triple) -> NDArray[np.float64]:
        """A flat image stays in its plane."""
        matrix = np.eye(3)
        angles = np.radians(random.uniform(-1, 1, 3) * self.rotate) * (random.random() < self.chance)
        for axis in np.flatnonzero(angles * (np.equal(volume, 1) if min(volume) == 1 else 1)):
            plane, cos, sin = [(axis + 1) % 3, (axis + 2) % 3], np.cos(angles[axis]), np.sin(angles[axis])
            matrix[plane] = np.array([[cos, -sin], [sin, cos]]) @ matrix[plane]
        return matrix

    def _waves(self, random: np.random.Generator, shape: Triple) -> NDArray[Any]:
        """Each has from half a period to one and a half across the patch. A flat patch stays in its plane."""
        size, thick = self._drawn(random, 0, self.elastic, 0), np.greater(shape, 1)
        amplitudes, directions = random.normal(size=(2, WAVES, 3))
        amplitudes *= size * thick / np.sqrt((amplitudes**2).sum(0) / 2)
        periods = (
            directions
            / np.linalg.norm(directions, axis=1, keepdims=True)
            * random.uniform(0.5, 1.5, (WAVES, 1))
        )
        return np.column_stack([amplitudes, 2 * np.pi * periods / shape, random.uniform(0, 2 * np.pi, WAVES)])

    def _shade(self, random: np.random.Generator, row: Any) -> None:
        row["gain"], row["gamma"] = self._drawn(random, *self.gain, 1), self._drawn(random, *self.gamma, 1)
        row["noise"], row["seed"] = self._drawn(random, 0, self.noise, 0), random.integers(2**53)

    def _drawn(self, random: np.random.Generator, low: float, high: float, otherwise: float) -> float:
        share, luck = random.random(2).tolist()
        return float(low + share * (high - low)) if luck < self.chance else otherwise
