"""The normalisation of images, which must be the same in training and in prediction."""

from collections.abc import Callable
from typing import Any, Literal, cast

import numpy as np

from .._errors import RequestError
from .._volume import Volume
from .statistics import Figures

Normalize = Literal["zscore", "nonzero", "percentile"] | tuple[float, float] | None


def checked_normalize(how: Any) -> Normalize:
    if how is None or (isinstance(how, str) and how in ("zscore", "nonzero", "percentile")):
        return cast(Normalize, how)
    if np.shape(how) != (2,) or not -np.inf < float(how[0]) < float(how[1]) < np.inf:
        raise RequestError(
            'normalize must be "zscore", "nonzero", "percentile", a lowest and a highest value, or None'
        )
    return float(how[0]), float(how[1])


def clips(how: Normalize) -> bool:
    return how not in (None, "zscore", "nonzero")


def normalize_row(
    row: Any,
    volume: Volume,
    how: Normalize,
    intensities: Callable[[], Figures],
    fill: float = 0,
    *,
    with_range: bool = False,
) -> None:
    """Sets a draw's shading. Beyond the volume, and where it has no data, the normalised value is `fill`."""
    if how is None or not clips(how):
        zero, unit = intensities()[how] if isinstance(how, str) else (0, 1)
        if with_range:
            row["low"], row["high"] = (intensities()["quantiles"][::3] - zero) / (unit or 1)
    else:
        zero, one = intensities()["quantiles"][1:3] if isinstance(how, str) else how
        unit, row["low"], row["high"] = one - zero, 0, 1
        if not 0 <= fill <= 1:
            raise RequestError(f"fill={fill} is beyond the 0 to 1 that this normalize clips to")
    unit = unit or 1
    row["scale"], row["offset"] = volume.value_scale / unit, (volume.value_offset - zero) / unit
    row["background"], row["hide_missing"] = (
        (zero + fill * unit - volume.value_offset) / volume.value_scale,
        1,
    )
