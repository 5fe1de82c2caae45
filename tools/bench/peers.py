"""Loads a volume's ghosted bricks into GPU memory with h5py and with TensorStore, and prints the times.

`brickcache bench` carries this file and runs it. A peer is timed in these ways:

- bricks: it is asked for each ghosted brick, with its chunk cache on;
- chunks: it is asked for each chunk once, and the GPU holds the whole volume and cuts the bricks out of that;
- rows: the same, with one call for a whole row of chunks.

A row of bricks or chunks is read straight into pinned memory, and goes up while the next are read.
"""

import json
import math
import mmap
import multiprocessing
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import product
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (It registers the LZ4 filter.)
import numpy as np
import tensorstore as ts
from numpy.typing import NDArray

BRICK = 64
EDGE = BRICK + 2
CORES = len(os.sched_getaffinity(0))

Row = tuple[int, int]
Box = tuple[slice, ...]
Voxels = NDArray[np.uint16]


@dataclass(frozen=True)
class Job:
    """The first `grid` bricks of a file, taken as the whole volume."""

    path: str
    grid: tuple[int, int, int]
    way: str = "bricks"

    @property
    def aligned(self) -> bool:
        return self.way != "bricks"

    def cell(self) -> tuple[int, int, int]:
        """The shape of what one call reads."""
        if self.way == "rows":
            return BRICK, BRICK, BRICK * self.grid[2]
        return (BRICK, BRICK, BRICK) if self.aligned else (EDGE, EDGE, EDGE)

    def cells(self) -> tuple[int, int, int]:
        return self.grid[0], self.grid[1], 1 if self.way == "rows" else self.grid[2]

    def rows(self) -> list[Row]:
        return list(product(range(self.grid[0]), range(self.grid[1])))

    def staged(self, staging: Voxels) -> Voxels:
        shape = (*self.cells(), *self.cell())
        return staging[: math.prod(shape)].reshape(shape)

    def boxes(self, row: Row) -> Iterator[tuple[Box, Box]]:
        """For each cell of the row, where it is in the file and where that goes in the cell."""
        ghost = 0 if self.aligned else 1
        for x in range(self.cells()[2]):
            source, target = [], []
            for at, length, count in zip((*row, x), self.cell(), self.grid, strict=True):
                first = at * BRICK - ghost
                lo, hi = max(first, 0), min(first + length, count * BRICK)
                source.append(slice(lo, hi))
                target.append(slice(lo - first, hi - first))
            yield tuple(source), tuple(target)


def serve_h5py(pipe: Connection, staging: Voxels) -> None:
    """A process of the pool: reads the rows that it is sent, and names each when it is staged."""
    while True:
        job, rows = pipe.recv()
        cells = job.staged(staging)
        # Three layers of this worker's rows, and their neighbours.
        cached = 0 if job.aligned else 3 * (len({y for _, y in rows}) + 2) * job.grid[2]
        with h5py.File(job.path, rdcc_nbytes=cached * 2 * BRICK**3, rdcc_nslots=100_003, rdcc_w0=0) as file:
            volume = file["volume"]
            for row in rows:
                for cell, (source, target) in zip(cells[row], job.boxes(row), strict=True):
                    volume.read_direct(cell, source, target)
                pipe.send(row)


def read_h5py(job: Job, pipes: list[Connection]) -> Iterator[Row]:
    """Each process takes one compact patch of rows, so that few chunks are decoded by two."""
    across = max(n for n in range(1, math.isqrt(len(pipes)) + 1) if len(pipes) % n == 0)
    patches: list[list[Row]] = [[] for _ in pipes]
    for z, y in job.rows():
        patches[z * (len(pipes) // across) // job.grid[0] * across + y * across // job.grid[1]].append((z, y))
    for pipe, rows in zip(pipes, patches, strict=True):
        pipe.send((job, rows))
    left = len(job.rows())
    while left > 0:
        for ready in wait(pipes):
            assert isinstance(ready, Connection)
            left -= 1
            yield ready.recv()


def open_zarr(path: str, cache_bytes: int, **options: Any) -> Any:
    context = {
        "cache_pool": {"total_bytes_limit": cache_bytes},
        "data_copy_concurrency": {"limit": CORES},
        "file_io_concurrency": {"limit": CORES},
        "file_io_sync": False,
    }
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": path}, "recheck_cached_data": "open"}
    return ts.open({**spec, "context": context, **options}).result()


def read_tensorstore(job: Job, staging: Voxels) -> Iterator[Row]:
    volume = open_zarr(job.path, 0 if job.aligned else 4 * job.grid[1] * job.grid[2] * 2 * BRICK**3)
    cells = job.staged(staging)
    in_flight: deque[tuple[Row, list[Any]]] = deque()

    def finish() -> Row:
        row, copies = in_flight.popleft()
        for copy in copies:
            copy.result()
        return row

    for row in job.rows():
        copies = [
            ts.array(cell[target], copy=False, write=True).write(volume[source])
            for cell, (source, target) in zip(cells[row], job.boxes(row), strict=True)
        ]
        in_flight.append((row, copies))
        if len(in_flight) > CORES:
            yield finish()
    while in_flight:
        yield finish()


def write_zarr(path: str, codec: str, voxels: Any) -> None:
    """Blosc is how Zarr has a byte shuffle in TensorStore. For the codecs that HDF5 has, each chunk is one block."""
    level = {"zlib": 1, "lz4": 9, "zstd": 3}[codec]  # 9 is LZ4's own default.
    block = 0 if codec == "zstd" else 2 * BRICK**3
    compressor = {"id": "blosc", "cname": codec, "clevel": level, "shuffle": 1, "blocksize": block}
    metadata = {"shape": voxels.shape, "chunks": [BRICK] * 3, "dtype": "<u2", "compressor": compressor}
    volume = open_zarr(path, 0, metadata=metadata, create=True)
    for z in range(0, voxels.shape[0], BRICK):
        layer = voxels[z : z + BRICK]
        volume[z : z + BRICK] = layer if isinstance(layer, np.ndarray) else layer.get()


class Device:
    """The slots: in GPU memory with CuPy, or in host memory with NumPy."""

    def __init__(self, ordinal: int | None, grid: tuple[int, int, int], staging: Voxels) -> None:
        self.on_gpu = ordinal is not None
        self.xp: Any = import_module("cupy" if self.on_gpu else "numpy")
        if self.on_gpu:
            self.xp.cuda.Device(ordinal).use()
            self.xp.cuda.runtime.hostRegister(staging.ctypes.data, staging.nbytes, 0)
        self.staging = staging
        self.slots = self.xp.empty((*grid, EDGE, EDGE, EDGE), np.uint16)
        self.padded = self.xp.empty([n * BRICK + 2 for n in grid], np.uint16)
        self.chunks = self.xp.empty((grid[2], BRICK, BRICK, BRICK), np.uint16)

    def synchronize(self) -> None:
        if self.on_gpu:
            self.xp.cuda.get_current_stream().synchronize()

    def upload(self, target: Any, source: Voxels) -> None:
        if self.on_gpu:
            target.data.copy_from_host_async(source.ctypes.data, source.nbytes)
        else:
            target[...] = source

    def cells_of_padded(self, job: Job) -> Any:
        first = 1 if job.aligned else 0
        strides = self.padded.strides
        return self.xp.lib.stride_tricks.as_strided(
            self.padded[first:, first:, first:],
            (*job.cells(), *job.cell()),
            (*[BRICK * stride for stride in strides], *strides),
        )

    def time(self, job: Job, read: Callable[[Job], Iterator[Row]]) -> float:
        """Seconds from opening the file until the last brick is in its slot."""
        cells = job.staged(self.staging)
        for memory in (cells, self.slots, self.padded):
            memory.fill(0)
        cores = self.cells_of_padded(job)
        chunks = self.chunks.reshape(-1, *job.cell()) if job.aligned else None
        self.synchronize()
        start = time.perf_counter()
        for row in read(job):
            self.upload(chunks if job.aligned else self.slots[row], cells[row])
            if job.aligned:
                cores[row] = chunks
        if job.aligned:
            self.slots[: job.grid[0]] = self.cells_of_padded(replace(job, way="bricks"))
        self.synchronize()
        return time.perf_counter() - start

    def checksum(self, job: Job) -> int:
        """As `checksum_of_bricks` in peers.cpp."""
        weights = self.xp.arange(EDGE**3, dtype=np.uint64) % 251 + 1
        sums = [(self.slots[row].reshape(-1, EDGE**3) * weights).sum(axis=1) for row in job.rows()]
        each = self.xp.concatenate(sums).tolist()
        return int(sum(number * value for number, value in enumerate(each, 1))) % 2**64


def main(path: str, codec: str, ways: str, device_name: str, rounds: str) -> None:
    with h5py.File(path) as file:
        layers, rows, columns = (n // BRICK for n in file["volume"].shape)
    grid = (layers, rows, columns)
    staging = np.frombuffer(mmap.mmap(-1, math.prod(grid) * EDGE**3 * 2), np.uint16)
    # Before CUDA and TensorStore start their threads.
    fork = multiprocessing.get_context("fork")
    pipes = []
    for _ in range(CORES):
        ours, theirs = fork.Pipe()
        fork.Process(target=serve_h5py, args=(theirs, staging), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    device = Device(None if device_name == "host" else int(device_name), grid, staging)

    results = []

    def measure(peer: str, job: Job, read: Callable[[Job], Iterator[Row]]) -> None:
        for way in ways.split(","):
            job = replace(job, way=way)
            seconds = min(device.time(job, read) for _ in range(int(rounds)))
            checksum = device.checksum(job)
            results.append(
                {"peer": peer, "way": way, "grid": job.grid, "seconds": seconds, "checksum": checksum}
            )

    # One process is far slower, and gets less to do.
    if "bricks" in ways:
        measure("h5py", Job(path, (min(2, layers), rows, columns)), lambda job: read_h5py(job, pipes[:1]))
    if codec == "zstd":
        device.time(Job(path, grid, "rows"), lambda job: read_h5py(job, pipes))
    else:
        measure("h5py_pool", Job(path, grid), lambda job: read_h5py(job, pipes))
    zarr = str(Path(path).with_name(f"{codec}.zarr"))
    if not Path(zarr).exists():
        write_zarr(zarr, codec, device.padded[1:-1, 1:-1, 1:-1])
    measure("tensorstore", Job(zarr, grid), lambda job: read_tensorstore(job, staging))
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
