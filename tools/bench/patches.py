"""Times random unaligned patches into a PyTorch tensor, from brickcache, h5py and TensorStore, each cache warm.

`brickcache bench` carries this file and runs it. The peers get every core and a cache for the whole volume. They read
straight into pinned memory, and one batch goes up while the next are read.
"""

import json
import multiprocessing
import re
import sys
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (It registers the LZ4 filter.)
import numpy as np
import torch
from patch_loaders import (
    BATCH,
    CORES,
    Corners,
    Voxels,
    box_at,
    new_staging,
    open_zarr,
    ours,
    patches_per_second,
    pin,
    random_batches,
    staged,
    synchronize,
    with_tensorstore,
)

import brickcache


def open_hdf5(path: str) -> Any:
    """With every chunk in its cache."""
    volume = h5py.File(path, rdcc_nbytes=2**40, rdcc_nslots=1_000_003, rdcc_w0=0)["volume"]
    for z in range(0, volume.shape[0], 64):
        volume[z : z + 64]
    return volume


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


def main(path: str, device: str, rounds: str, daemon: str = "") -> None:
    """Given the daemon's process id, it measures memory too."""
    staging = new_staging()
    # Before CUDA and TensorStore start their threads.
    fork = multiprocessing.get_context("fork")
    pipes, workers = [], []
    for _ in range(CORES):
        pipe, theirs = fork.Pipe()
        workers.append(fork.Process(target=serve_h5py, args=(theirs, path, staging), daemon=True))
        workers[-1].start()
        theirs.close()
        pipes.append(pipe)
    pin(staging, device)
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

    loaders = {
        "brickcache": ours(brickcache.open(path), device),
        "brickcache_call_by_call": ours(brickcache.open(path), device, ahead=False),
        "h5py": staged(staging, device, start_h5py),
        "tensorstore": with_tensorstore(zarr, staging, device),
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
        if daemon
    }
    json.dump({"rates": rates, "memory": memory}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
