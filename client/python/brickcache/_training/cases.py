"""One case of a data set: its volumes, and how they lie to each other."""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _opening
from .._daemon import Daemon
from .._errors import RequestError
from .._image import Image
from .._volume import Volume, open_volume
from .statistics import Figures, kept

Named = Volume | Image | str | os.PathLike[str]
CaseFiles = Mapping[str, Named | Sequence[Named]]
Matrix = NDArray[np.float64]
T = TypeVar("T")

METERS = {
    "angstrom": 1e-10,
    "picometer": 1e-12,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1,
    "kilometer": 1e3,
}


@dataclass(frozen=True)
class Channel:
    volume: Volume
    from_first: Matrix
    """From the voxels of the case's first image channel to this one's."""


def volumes_of(named: Named | Sequence[Named], daemon: Daemon, again: bool = False) -> list[Volume]:
    """All of its channels. With `again`, those that are open already are opened anew."""
    return [volume for each in _listed(named) for volume in _volumes_of(each, daemon, again)]


def _listed(named: Named | Sequence[Named]) -> Sequence[Named]:
    if isinstance(named, Volume | Image | str | os.PathLike):
        return [named]
    if not isinstance(named, Sequence) or not all(
        isinstance(each, Volume | Image | str | os.PathLike) for each in named
    ):
        raise TypeError(f"give paths, volumes, images and lists of those, not {named!r}")
    return named


def _volumes_of(named: Named, daemon: Daemon, again: bool) -> list[Volume]:
    if isinstance(named, str | os.PathLike):
        named = _opening.open_image(named, daemon=daemon)
    elif again:
        first = named if isinstance(named, Volume) else named.volume()
        opened = replace(open_volume(first.daemon, first._source.spec), level=first.level)
        named = opened if isinstance(named, Volume) else Image(opened)
    if isinstance(named, Volume):
        return [named]
    if len(named) > 1:
        raise RequestError(
            f"{named!r} has several time points. Give the volumes that are meant or, if those are its channels, "
            "[image.volume(time) for time in range(len(image))]"
        )
    return [named.volume(0, channel) for channel in range(named.shape[1])]


def _corners(volume: Volume) -> Matrix:
    return np.array([(*np.multiply(corner, volume.shape) - 0.5, 1) for corner in np.ndindex(2, 2, 2)]).T


def _has_only_spacing(volume: Volume) -> bool:
    """As a file gets that was saved with no placement, or with the identity."""
    rows = np.array(volume._transform or np.eye(3, 4))
    return bool((rows == np.abs(rows) * np.eye(3, 4)).all())


def relation(first: Volume, other: Volume) -> Matrix:
    """From the first's voxels to the other's. Raises unless it is clear, and they overlap."""
    side = -1 if {first.world, other.world} == {"RAS", "LPS"} else 1
    units = [METERS.get(each.spacing_unit) for each in (first, other)]
    if len({first.spacing_unit, other.spacing_unit} - {""}) > 1 and not all(units):
        raise RequestError(
            f"{first!r} is in {first.spacing_unit!r} and {other!r} in {other.spacing_unit!r}, which cannot be compared"
        )
    ratio = units[0] / units[1] if units[0] and units[1] else 1
    matrix = np.linalg.solve(other.affine, np.diag([ratio, side * ratio, side * ratio, 1]) @ first.affine)
    own, theirs = _corners(first), _corners(other)
    unplaced = [each for each in (first, other) if _has_only_spacing(each)]
    same_box = np.allclose(np.sort(matrix @ own), np.sort(theirs), rtol=0, atol=0.01)
    if (
        unplaced
        and first._pyramid[0][0] == other._pyramid[0][0]
        and not (same_box and all(each._transform for each in unplaced))
    ):
        matrix = np.linalg.solve(
            replace(other, _transform=None).affine, replace(first, _transform=None).affine
        )
    elif any(
        not each._transform or (len(unplaced) == 1 and first.world != other.world and not each.world)
        for each in unplaced
    ):
        raise RequestError(f"{first!r} and {other!r} differ in shape, and do not both say where they lie")
    for points, shape in ((matrix @ own, other.shape), (np.linalg.solve(matrix, theirs), first.shape)):
        if (points[:3].max(1) <= -0.5).any() or (points[:3].min(1) >= np.subtract(shape, 0.5)).any():
            raise RequestError(f"{first!r} and {other!r} do not overlap, by their affines")
    # Headers round their numbers, which must not blur a crop.
    return np.eye(4) if np.abs(matrix @ own - own).max() < 0.01 else np.asarray(matrix, np.float64)


class Case:
    """Its files as they were at one moment."""

    def __init__(
        self, files: CaseFiles, labels: Collection[str], daemon: Daemon, again: bool = False
    ) -> None:
        volumes = {key: volumes_of(named, daemon, again) for key, named in files.items()}
        if (
            not volumes
            or not all(volumes.values())
            or any(each.size == 0 for some in volumes.values() for each in some)
        ):
            raise RequestError("a case needs volumes under each of its keys, and none that is empty")
        self.first = volumes[min(volumes, key=lambda key: key in labels)][0]
        self.channels = {
            key: [Channel(each, relation(self.first, each)) for each in some] for key, some in volumes.items()
        }
        self.shape = self.first.shape
        self.spacing = np.linalg.norm(self.first.affine[:3, :3], axis=0)
        self._known: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def once(self, name: Hashable, compute: Callable[["Case"], T]) -> T:
        if name not in self._known:
            with self._lock:
                if name not in self._known:
                    self._known[name] = compute(self)
        known: T = self._known[name]
        return known

    def figures(self, compute: Callable[[Volume], Figures], volume: Volume) -> Figures:
        return self.once((compute, volume), lambda _: kept(compute, volume))
