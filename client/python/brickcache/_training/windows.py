"""Where the windows of a prediction lie, and how its output is cut into regions. It is arithmetic alone."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._arguments import Triple

Region = tuple[range, range, range]


@dataclass(frozen=True)
class Windows:
    """They lie and are weighted as those of MONAI's `sliding_window_inference` are."""

    volume: Triple
    shape: Triple
    overlap: float
    gaussian: bool

    def starts(self, axis: int, touching: range) -> list[int]:
        """The last is moved back into the volume. One that is longer than the volume is centred on it."""
        side, room = self.shape[axis], self.volume[axis] - self.shape[axis]
        starts = (
            [*range(0, room, max(int(side * (1 - self.overlap)), 1)), room] if room >= 0 else [-(-room // 2)]
        )
        return [start for start in starts if touching.start - side < start < touching.stop]

    def weights(self) -> NDArray[np.float32]:
        if not self.gaussian:
            return np.ones(self.shape, np.float32)
        z, y, x = np.ix_(*((np.arange(side) - (side - 1) / 2) / (side / 8) for side in self.shape))
        return np.asarray(np.maximum(np.exp(-(z**2 + y**2 + x**2) / 2), 1e-3), np.float32)


def regions_of(windows: Windows, chunk: Triple, most_area: int, at_least: int) -> list[Region]:
    """Boxes of whole chunks, each near those before it. A plane of one has `most_area` voxels at most, or one chunk.

    The windows across a face are predicted for both sides. So for `at_least`, none is cut to under two windows.
    """

    def cut(region: Region, wanted: int) -> list[Region]:
        axes = [axis for axis in range(3) if len(region[axis]) > chunk[axis]]
        if len(region[1]) * len(region[2]) > most_area and {1, 2} & {*axes}:
            axes = [axis for axis in axes if axis > 0]
        else:
            axes = [axis for axis in axes if wanted > 1 and len(region[axis]) >= 4 * windows.shape[axis]]
        if not axes:
            return [region]
        axis = max(axes, key=lambda each: len(region[each]) / windows.shape[each])
        half = math.ceil(len(region[axis]) / chunk[axis]) // 2 * chunk[axis]
        halves = (
            [*region[:axis], part, *region[axis + 1 :]] for part in (region[axis][:half], region[axis][half:])
        )
        return list(itertools.chain.from_iterable(cut((z, y, x), -(-wanted // 2)) for z, y, x in halves))

    z, y, x = map(range, windows.volume)
    return cut((z, y, x), at_least)
