"""The OME-Zarr that a prediction is written to. It has its name only once it is whole."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import Triple
from .._errors import RequestError
from .._volume import Volume
from .cases import METERS
from .windows import Region

_RECORD = "prediction.json"


def _placement(source: Volume) -> dict[str, Any]:
    """OME-Zarr has only a scale and a translation, so the whole matrix stands beside them."""
    affine = source.affine
    scale = np.linalg.norm(affine[:3, :3], axis=0)
    upright = np.allclose(affine[:3, :3], np.diag(scale), rtol=0, atol=1e-9 * scale.min())
    unit = {"unit": source.spacing_unit} if source.spacing_unit in METERS else {}
    steps = [
        {"type": "scale", "scale": [1.0, *scale.tolist()]},
        {"type": "translation", "translation": [0.0, *(affine[:3, 3] * upright).tolist()]},
    ]
    image = {
        "axes": [
            {"name": "c", "type": "channel"},
            *({"name": name, "type": "space", **unit} for name in "zyx"),
        ],
        "datasets": [{"path": "0", "coordinateTransformations": steps}],
    }
    own = {"transform": affine[:3].tolist(), "world": source.world}
    return {"ome": {"version": "0.5", "multiscales": [image]}} | (
        {} if upright and not source.world else {"brickcache": own}
    )


def _differ(earlier: NDArray[Any], now: NDArray[Any]) -> bool:
    """A GPU's sums differ a little from run to run, and a few labels with them."""
    is_float = earlier.dtype.kind == "f"
    earlier, now = np.nan_to_num(earlier.astype(float)), np.nan_to_num(now.astype(float))
    slack = 5e-3 * np.ptp(earlier) + 1e-5 * np.abs(earlier).max() if is_float else 0
    return bool(
        np.count_nonzero(np.abs(now - earlier) > slack)
        > 0.01 * np.count_nonzero(earlier != np.median(earlier))
    )


@dataclass(frozen=True)
class Output:
    path: Path
    chunk: Triple
    channels: int

    @property
    def partial(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    def begin(self, source: Volume, dtype: np.dtype[Any], settings: dict[str, Any]) -> int:
        """Takes up an earlier run if its settings were the same. Returns how new the source's files were for that."""
        import zarr
        from zarr.codecs import BloscCodec

        record = self.partial / _RECORD

        settings = json.loads(json.dumps({**settings, "dtype": dtype.str, "channels": self.channels}))
        if record.exists():
            earlier = json.loads(record.read_text())
            other = [name for name, value in settings.items() if earlier["settings"].get(name) != value]
            if other:
                raise self._refusal(other[0])
            return int(earlier["as_of_ns"])
        if self.partial.exists():
            raise FileExistsError(
                f"{self.partial} is there, and is no prediction that can be taken up: delete it"
            )
        group = zarr.create_group(self.partial, zarr_format=3, attributes=_placement(source))
        group.create_array(
            "0",
            shape=(self.channels, *source.shape),
            chunks=(1, *self.chunk),
            dtype=dtype,
            compressors=BloscCodec(cname="zstd", clevel=3, shuffle="shuffle"),
            dimension_names=list("czyx"),
        )
        as_of_ns = source._source.version[1]
        record.write_text(json.dumps({"settings": settings, "as_of_ns": as_of_ns}))
        return as_of_ns

    def require_same_results(self, predict: Callable[[Region], NDArray[Any]]) -> None:
        """Compares each channel, at the written chunk that has most in it, with what this run makes of it."""
        import zarr

        places = defaultdict[tuple[str, ...], list[int]](list)
        for file in (self.partial / "0/c").glob("*/*/*/*"):
            if file.name.isdigit() and (size := file.stat().st_size):
                places[file.parts[-3:]].append(size)
        whole = (place for place, sizes in places.items() if len(sizes) == self.channels)
        largest = max(whole, key=lambda place: sum(places[place]), default=None)
        if largest is None:
            return
        array = zarr.open_array(self.partial / "0", mode="r")
        place = map(int, largest)
        box = [slice(at * side, (at + 1) * side) for at, side in zip(place, self.chunk, strict=True)]
        z, y, x = (range(length)[part] for length, part in zip(array.shape[1:], box, strict=True))
        for earlier, now in zip(
            np.asarray(array[:, box[0], box[1], box[2]]), predict((z, y, x)), strict=True
        ):
            if _differ(earlier, now):
                raise self._refusal("model")

    def _refusal(self, other: str) -> RequestError:
        return RequestError(
            f"{self.partial} is from a run with another {other}: delete it, or choose another path"
        )

    def left_of(self, region: Region) -> Region:
        """Without the first layers of chunks that are all written. zarr-python writes each whole or not at all."""
        z, y, x = (
            range(part.start // side, math.ceil(part.stop / side))
            for part, side in zip(region, self.chunk, strict=True)
        )
        for done, layer in enumerate(z):
            for place in itertools.product(range(self.channels), [layer], y, x):
                file = self.partial.joinpath("0", "c", *map(str, place))
                # A power cut may leave one empty.
                if not file.exists() or file.stat().st_size == 0:
                    return region[0][done * self.chunk[0] :], region[1], region[2]
        return region[0][len(region[0]) :], region[1], region[2]

    def write(self, region: Region, values: NDArray[Any]) -> None:
        import zarr

        array = zarr.open_array(self.partial / "0", mode="r+").with_config({"write_empty_chunks": True})
        array[(slice(None), *(slice(part.start, part.stop) for part in region))] = values

    def finish(self) -> None:
        # What zarr-python was writing when a run was killed.
        for file in (self.partial / "0").rglob("*.partial"):
            file.unlink()
        self.partial.rename(self.path)
        (self.path / _RECORD).unlink()
