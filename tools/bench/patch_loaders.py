"""Ways to bring batches of random patches into a PyTorch tensor, and how they are timed."""

import math
import mmap
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorstore as ts
import torch
from numpy.typing import NDArray

import brickcache

SIDE, BATCH, RING = 96, 64, 4
CORES = len(os.sched_getaffinity(0))

Corners = NDArray[np.int64]
Voxels = NDArray[np.uint16]
Loader = Callable[[list[Corners]], Iterator[torch.Tensor]]


def box_at(corner: Corners) -> tuple[slice, ...]:
    return tuple(slice(first, first + SIDE) for first in corner.tolist())


def open_zarr(path: str, cache_bytes: int = 2**40, **options: Any) -> Any:
    context = {"cache_pool": {"total_bytes_limit": cache_bytes}, "data_copy_concurrency": {"limit": CORES}}
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": path}, "recheck_cached_data": False}
    return ts.open({**spec, "context": {**context, "file_io_sync": False}, **options}).result()


def new_staging() -> Voxels:
    shape = (RING, BATCH, SIDE, SIDE, SIDE)
    return np.frombuffer(mmap.mmap(-1, 2 * math.prod(shape)), np.uint16).reshape(shape)


def pin(staging: Voxels, device: str) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)
        cudart: Any = torch.cuda.cudart
        cudart().cudaHostRegister(staging.ctypes.data, staging.nbytes, 0)
        assert torch.from_numpy(staging).is_pinned()


def with_tensorstore(zarr: Any, staging: Voxels, device: str) -> Loader:
    def start(turn: int, corners: Corners) -> Callable[[], object]:
        copies = [
            ts.array(patch, copy=False, write=True).write(zarr[box_at(corner)])
            for patch, corner in zip(staging[turn], corners, strict=True)
        ]
        return lambda: [copy.result() for copy in copies]

    return staged(staging, device, start)


def staged(staging: Voxels, device: str, start: Callable[[int, Corners], Callable[[], object]]) -> Loader:
    """`start` begins to fill one batch of the staging, and returns how to wait for that."""

    def load(batches: list[Corners]) -> Iterator[torch.Tensor]:
        reading: deque[tuple[int, Callable[[], object]]] = deque()
        for index in range(len(batches) + RING - 2):
            if index < len(batches):
                reading.append((index % RING, start(index % RING, batches[index])))
            if index >= RING - 2:
                turn, wait = reading.popleft()
                wait()
                synchronize(device)  # The last batch has gone up, so its staging is the next to be filled.
                yield torch.from_numpy(staging[turn]).to(device, non_blocking=True, copy=True)

    return load


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def ours(volume: brickcache.Volume, device: str, ahead: bool = True) -> Loader:
    reader = volume if device == "cpu" else volume.gpu
    if ahead:
        return lambda batches: map(torch.from_dlpack, reader.batches(batches, SIDE))
    return lambda batches: (torch.from_dlpack(reader.patches(corners, SIDE)) for corners in batches)


def random_batches(shape: tuple[int, ...], count: int, seed: int) -> list[Corners]:
    return list(np.random.default_rng(seed).integers(0, np.subtract(shape, SIDE), (count, BATCH, 3)))


def patches_per_second(load: Loader, whole: Voxels, device: str, seed: int) -> float:
    """For a second or so, after a few batches that are compared with the volume."""
    checked = random_batches(whole.shape, 2 * RING, seed)
    for corners, batch in zip(checked, load(checked), strict=True):
        if not np.array_equal(batch.cpu().numpy(), [whole[box_at(corner)] for corner in corners]):
            raise RuntimeError("wrong voxels")
    count = RING
    while True:
        batches = random_batches(whole.shape, count, seed + count)
        synchronize(device)
        start = time.perf_counter()
        deque(load(batches), maxlen=1)
        synchronize(device)
        if (seconds := time.perf_counter() - start) > 0.7:
            return count * BATCH / seconds
        count = math.ceil(count * min(1 / seconds, 20))
