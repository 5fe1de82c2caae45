"""The range, mean and histogram of a volume, on a local cluster whose workers share one cache: dask_histogram.py FILE"""

import sys

import dask.array as da
from dask.distributed import Client

import brickcache


def main(path: str) -> None:
    voxels = da.from_array(brickcache.open(path), chunks=128)
    with Client(n_workers=2, dashboard_address=None):
        low, high, mean = da.compute(voxels.min(), voxels.max(), voxels.mean())
        # This second pass finds the bricks in the cache, whichever worker read them first.
        counts, _ = da.histogram(voxels, bins=8, range=(float(low), float(high)))
        print(f"from {low} to {high}, mean {mean:.4f}\n{counts.compute().tolist()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
