"""Times what a training job reads before anything is cached: patches of a Zarr that fits no cache, and a set of scans.

`brickcache bench` carries this file and runs it.
"""

import gzip
import json
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from daemons import new_daemon
from everyday_files import walls
from patch_loaders import (
    CORES,
    Voxels,
    new_staging,
    open_zarr,
    ours,
    patches_per_second,
    pin,
    synchronize,
    with_tensorstore,
)

import brickcache

SCAN, KINDS_OF_SCAN = (155, 240, 240), 8

Rates = dict[str, list[float]]


def out_of_core(folder: Path, volume_bytes: int, device: str, rounds: int) -> dict[str, Rates]:
    """The peer's cache is as large as all of our memory that keeps voxels."""
    side = round((volume_bytes / 2) ** (1 / 3))
    whole = walls((side, side, side))
    blosc = {"id": "blosc", "cname": "zstd", "clevel": 3, "shuffle": 1}
    metadata = {"shape": whole.shape, "chunks": [128] * 3, "dtype": "<u2", "compressor": blosc}
    path = str(folder / "volume.zarr")
    open_zarr(path, 0, metadata=metadata, create=True).write(whole).result()
    host_bytes, slot_bytes = volume_bytes // 5, max(volume_bytes // 40, 8 << 20)
    pin(staging := new_staging(), device)

    def rates_with(decode_bytes: int) -> Rates:
        # An eighth of the GPU budget is staging.
        budgets = {"host_memory": host_bytes, "gpu_memory": slot_bytes + decode_bytes * 8 // 7}
        peer = open_zarr(path, host_bytes + slot_bytes + decode_bytes * 5 // 8)
        rates: Rates = {"brickcache": [], "tensorstore": []}
        with new_daemon(folder, device, decode_bytes, **budgets) as daemon:
            loaders = {
                "brickcache": ours(brickcache.open(path, daemon=daemon), device),
                "tensorstore": with_tensorstore(peer, staging, device),
            }
            for seed in range(rounds):
                for name, load in loaders.items():
                    rates[name].append(patches_per_second(load, whole, device, seed))
        return rates

    jobs = {"patches_out_of_core": rates_with(0)}
    if device != "cpu":
        jobs["patches_decoded_on_gpu"] = rates_with(max(volume_bytes // 4, 16 << 20))
    return jobs


def head_scan(seed: int) -> Voxels:
    """As a public set of brain scans has them: noise inside the head, and zeros around it."""
    z, y, x = np.meshgrid(
        *(np.linspace(-1, 1, length, dtype=np.float32) for length in SCAN), indexing="ij", sparse=True
    )
    inside = (z / 0.9) ** 2 + (y / 0.72) ** 2 + (x / 0.58) ** 2 < 1
    voxels: Voxels = (walls(SCAN) + np.random.default_rng(seed).integers(0, 64, SCAN, np.uint16)) * inside
    return voxels


def first_epoch(folder: Path, count: int, device: str, rounds: int) -> Rates:
    threads = ThreadPoolExecutor(CORES)
    scans = list(threads.map(head_scan, range(min(count, KINDS_OF_SCAN))))
    packed = list(
        threads.map(lambda scan: gzip.compress(nibabel.Nifti1Image(scan.T, np.eye(4)).to_bytes(), 6), scans)
    )
    paths = [folder / f"scan-{index}.nii.gz" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(packed[index % len(packed)])
    own = threading.local()

    def uploaded(voxels: Voxels) -> torch.Tensor:
        if not hasattr(own, "staging"):
            own.staging = torch.empty(SCAN, dtype=torch.uint16, pin_memory=device != "cpu")
        own.staging.numpy()[...] = voxels
        tensor: torch.Tensor = own.staging.to(device, copy=True)
        return tensor

    def by_gzip(path: Path) -> torch.Tensor:
        voxels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint16)
        return uploaded(voxels[-math.prod(SCAN) :].reshape(SCAN))

    def by_nibabel(path: Path) -> torch.Tensor:
        image: Any = nibabel.load(path)
        return uploaded(np.asanyarray(image.dataobj).T)

    def by_brickcache(daemon: brickcache.Daemon, path: Path) -> torch.Tensor:
        volume = brickcache.open(path, daemon=daemon)
        return torch.from_dlpack((volume if device == "cpu" else volume.gpu)[...])

    def scans_per_second(load: Callable[[Path], torch.Tensor]) -> float:
        start = time.perf_counter()
        tensors = list(threads.map(load, paths))
        synchronize(device)
        seconds = time.perf_counter() - start
        if not all(np.array_equal(tensor.cpu(), scans[i % len(scans)]) for i, tensor in enumerate(tensors)):
            raise RuntimeError("wrong voxels")
        return count / seconds

    rates: Rates = {"brickcache": [], "gzip": [], "nibabel": []}
    for _ in range(rounds):
        with new_daemon(folder, device) as daemon:
            rates["brickcache"].append(scans_per_second(partial(by_brickcache, daemon)))
        rates["gzip"].append(scans_per_second(by_gzip))
        rates["nibabel"].append(scans_per_second(by_nibabel))
    return rates


def main(folder: str, volume_bytes: str, scans: str, device: str, rounds: str) -> None:
    rates = {
        **out_of_core(Path(folder), int(volume_bytes), device, int(rounds)),
        "scans_first_epoch": first_epoch(Path(folder), int(scans), device, int(rounds)),
    }
    json.dump(rates, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
