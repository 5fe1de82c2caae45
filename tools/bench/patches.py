"""Times random unaligned patches into a PyTorch tensor, from brickcache, h5py and TensorStore, each cache warm.

`brickcache bench` carries this file and runs it. The peers get every core and a cache for the whole volume. They read
straight into pinned memory, and one batch goes up while the next are read.
"""

import json
import math
import mmap
import multiprocessing
import os
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (It registers the LZ4 filter.)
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


def open_hdf5(path: str) -> Any:
    """With every chunk in its cache."""
    volume = h5py.File(path, rdcc_nbytes=2**40, rdcc_nslots=1_000_003, rdcc_w0=0)["volume"]
    for z in range(0, volume.shape[0], 64):
        volume[z : z + 64]
    return volume


def open_zarr(path: str, **options: Any) -> Any:
    context = {"cache_pool": {"total_bytes_limit": 2**40}, "data_copy_concurrency": {"limit": CORES}}
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": path}, "recheck_cached_data": False}
    return ts.open({**spec, "context": {**context, "file_io_sync": False}, **options}).result()


def warmed(volume: Any) -> Any:
    for z in range(0, volume.shape[0], 64):
        volume[z : z + 64].read().result()
    return volume


def serve_h5py(pipe: Connection, path: str, staging: Voxels) -> None:
    volume = open_hdf5(path)
    while True:
        pipe.send(None)
        turn, places, corners = pipe.recv()
        for place, corner in zip(places, corners, strict=True):
            volume.read_direct(staging[turn, place], box_at(corner))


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


def be_one_of_four(pipe: Connection, name: str, path: str, device: str) -> None:
    """A lone process, as one rank of a training job is, with its cache warm and a batch in hand."""
    volume: Any
    if name == "brickcache":
        volume = brickcache.open(path)
        held = deque(ours(volume, device)(random_batches(volume.shape, 8, 0)), maxlen=1)
    else:
        volume = open_hdf5(path) if name == "h5py" else warmed(open_zarr(f"{path}.zarr"))
        batch = np.stack([volume[box_at(corner)] for corner in random_batches(volume.shape, 1, 0)[0]])
        held = deque([torch.from_numpy(batch).to(device)])
    synchronize(device)
    pipe.send(len(held))
    pipe.recv()


def host_bytes_of(pid: int) -> int:
    """Pages that several processes share count once among them."""
    return 1024 * sum(
        map(int, re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE))
    )


def memory_of_four(name: str, path: str, device: str, daemon: int, daemon_gpu_bytes: int) -> dict[str, int]:
    def gpu_bytes() -> int:
        return 0 if device == "cpu" else -int(torch.cuda.mem_get_info()[0])

    before = gpu_bytes()
    spawn = multiprocessing.get_context("spawn")
    pipes = [spawn.Pipe() for _ in range(4)]
    processes = [
        spawn.Process(target=be_one_of_four, args=(end, name, path, device), daemon=True) for _, end in pipes
    ]
    for process, (_, end) in zip(processes, pipes, strict=True):
        process.start()
        end.close()
    for pipe, _ in pipes:
        pipe.recv()
    pids = [process.pid or 0 for process in processes]
    used = gpu_bytes() - before
    if name == "brickcache":
        pids += [daemon, *map(int, Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split())]
        used += daemon_gpu_bytes
    memory = {"host": sum(map(host_bytes_of, pids)), "gpu": used}
    for process, (pipe, _) in zip(processes, pipes, strict=True):
        pipe.send(None)
        process.join()
    return memory


def main(path: str, device: str, rounds: str, daemon: str) -> None:
    shape = (RING, BATCH, SIDE, SIDE, SIDE)
    staging = np.frombuffer(mmap.mmap(-1, 2 * math.prod(shape)), np.uint16).reshape(shape)
    # Before CUDA and TensorStore start their threads.
    fork = multiprocessing.get_context("fork")
    pipes, workers = [], []
    for _ in range(CORES):
        pipe, theirs = fork.Pipe()
        workers.append(fork.Process(target=serve_h5py, args=(theirs, path, staging), daemon=True))
        workers[-1].start()
        theirs.close()
        pipes.append(pipe)
    if device != "cpu":
        torch.cuda.set_device(device)
        cudart: Any = torch.cuda.cudart
        cudart().cudaHostRegister(staging.ctypes.data, staging.nbytes, 0)
        assert torch.from_numpy(staging).is_pinned()
    with h5py.File(path) as file:
        whole = file["volume"][...]
    metadata = {
        "shape": whole.shape,
        "chunks": [64] * 3,
        "dtype": "<u2",
        "compressor": {"id": "blosc", "cname": "lz4"},
    }
    open_zarr(f"{path}.zarr", metadata=metadata, create=True).write(whole).result()
    zarr = warmed(open_zarr(f"{path}.zarr"))
    for pipe in pipes:
        pipe.recv()

    def start_h5py(turn: int, corners: Corners) -> Callable[[], object]:
        for first, pipe in enumerate(pipes):
            pipe.send((turn, range(first, BATCH, CORES), corners[first::CORES]))
        return lambda: [pipe.recv() for pipe in pipes]

    def start_tensorstore(turn: int, corners: Corners) -> Callable[[], object]:
        copies = [
            ts.array(patch, copy=False, write=True).write(zarr[box_at(corner)])
            for patch, corner in zip(staging[turn], corners, strict=True)
        ]
        return lambda: [copy.result() for copy in copies]

    loaders = {
        "brickcache": ours(brickcache.open(path), device),
        "brickcache_call_by_call": ours(brickcache.open(path), device, ahead=False),
        "h5py": staged(staging, device, start_h5py),
        "tensorstore": staged(staging, device, start_tensorstore),
    }
    rates: dict[str, list[float]] = {name: [] for name in loaders}
    for seed in range(int(rounds)):
        for name, load in loaders.items():
            rates[name].append(patches_per_second(load, whole, device, seed))
    for worker in workers:
        worker.kill()
    pool_bytes = 0 if device == "cpu" else brickcache.stats()["gpu"]["budget_bytes"]
    memory = {
        name: memory_of_four(name, path, device, int(daemon), pool_bytes)
        for name in ("brickcache", "h5py", "tensorstore")
    }
    json.dump({"rates": rates, "memory": memory}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
