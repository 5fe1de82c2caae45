"""Draws the performance page's plot from the output of `brickcache bench --json`.

python3 tools/bench/plot.py bench.json docs/performance.png
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

OURS, PEER, LIMIT = "#0072b2", "#e69f00", "#999999"


def bars(axes: Axes, title: str, rows: list[tuple[str, float, str]]) -> None:
    names, rates, colours = zip(*rows, strict=True)
    axes.bar_label(axes.barh(names, rates, color=colours), fmt="%.3g", padding=3)
    axes.set(title=title, xlabel="GB/s", xlim=(0, 1.15 * max(rates)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def cold_rows(rates: dict[str, Any], decoder: str = "") -> list[tuple[str, float, str]]:
    peers = sorted(rates.get("peers", {}).items(), key=lambda peer: -peer[1])
    return [
        *([(f"{decoder} alone", rates["decode"]["median"], LIMIT)] if decoder else []),
        ("brickcache", rates["brickcache"]["median"], OURS),
        *((name.replace("_", " "), rate, PEER) for name, rate in peers),
    ]


def main(report_path: str, picture_path: str) -> None:
    report = json.loads(Path(report_path).read_text())
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    figure.suptitle(f"{report['hardware']['device']}, {report['hardware']['cores']} cores")
    (upload, zstd), (gzip, lz4) = figure.subplots(2, 2)

    rates = {name: rate["median"] for name, rate in report["upload"]["gigabytes_per_second"].items()}
    ours = {"direct", "bulk", "bulk_32", "lz4_bulk"}
    bars(upload, "From host memory", [(n, r, OURS if n in ours else LIMIT) for n, r in rates.items()])
    bars(gzip, "From a gzip file", cold_rows(report["cold"]["gzip"]["gigabytes_per_second"], "libdeflate"))
    bars(lz4, "From an LZ4 file", cold_rows(report["cold"]["lz4"]["gigabytes_per_second"], "liblz4"))
    bars(zstd, "From a zstd Zarr", cold_rows(report["cold"]["zstd"]["gigabytes_per_second"]))
    figure.savefig(picture_path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
