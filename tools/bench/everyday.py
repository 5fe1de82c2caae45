"""Times everyday reads with default settings, for brickcache and for each format's usual readers.

`brickcache bench` carries this file and runs it. A cold time runs from opening the file, with nothing cached but the
operating system's pages; ours is on a daemon that has just started. A warm time is of the same job on the same handle.
"""

import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from daemons import new_daemon
from everyday_files import File, files
from everyday_readers import CORES, Box, H5pyPool, Read, peers_for

import brickcache

BOX_SIDE, STEPS = 50, 32
LONG_ENOUGH_SECONDS = 0.1

Fetch = Callable[[Box], Any]
Times = dict[str, float]


def jobs_in(shape: tuple[int, ...], on_gpu: bool) -> dict[str, list[Box]]:
    whole = tuple(slice(0, length) for length in shape)
    middle = [length * 4 // 9 for length in shape]

    def cube(side: int) -> Box:
        return tuple(slice(at, min(at + side, length)) for at, length in zip(middle, shape, strict=True))

    def plane(axis: int, step: int = 0) -> Box:
        at = middle[axis] + step
        return (*whole[:axis], slice(at, at + 1), *whole[axis + 1 :])

    flat = shape[0] == 1  # Its planes are rows and columns.
    jobs = {"open": [], "voxel": [cube(1)], "box": [cube(BOX_SIDE)]}
    jobs |= {f"plane_{name}": [plane(axis)] for axis, name in enumerate("zyx") if shape[axis] > 1}
    jobs["stepping"] = [plane(int(flat), step) for step in range(min(STEPS, shape[flat] - middle[flat]))]
    return jobs | {name: [whole] for name in ("all_to_numpy", "all_to_gpu")[: 1 + on_gpu]}


class Timer:
    def __init__(self, folder: Path, volume_bytes: int, device: str, rounds: int) -> None:
        self.folder, self.device, self.rounds = folder, device, rounds
        self.pool = H5pyPool(volume_bytes * 5 // 4)
        self.threads = ThreadPoolExecutor(CORES)
        self.torch: Any = None if device == "host" else import_module("torch")
        if self.torch:
            self.torch.cuda.set_device(device)
            self.torch.cuda.cudart().cudaHostRegister(
                self.pool.memory.ctypes.data, self.pool.memory.nbytes, 0
            )

    def finished(self, tensor: Any) -> Any:
        self.torch.cuda.synchronize()
        return tensor

    def ours(self, file: File, daemon: brickcache.Daemon, to_gpu: bool) -> Fetch:
        volume = brickcache.open(file.path, daemon=daemon)
        if to_gpu:
            return lambda box: self.finished(self.torch.from_dlpack(volume.gpu[box]))
        return lambda box: volume[box]

    def peer(self, file: File, open_it: Callable[[Path], Read], way: str) -> Fetch:
        """For the GPU, it reads into an array of its own, or straight into memory that is pinned already."""
        read = open_it(file.path)
        if not way:
            return lambda box: read(box, None)
        memory = self.pool.staging if way == "_pinned" else lambda _box: None
        return lambda box: self.finished(self.torch.from_numpy(read(box, memory(box))).cuda())

    def times(self, file: File, boxes: list[Box], open_it: Callable[[], Fetch]) -> Times:
        def seconds(fetch: Fetch | None) -> tuple[float, Fetch]:
            start = time.perf_counter()
            fetch = fetch or open_it()
            spent = time.perf_counter() - start
            for box in boxes:
                start = time.perf_counter()
                voxels = fetch(box)
                spent += time.perf_counter() - start
                if not np.array_equal(voxels.cpu() if hasattr(voxels, "cpu") else voxels, file.voxels[box]):
                    raise RuntimeError(f"wrong voxels from {file.name}")
                del voxels
            return spent, fetch

        cold, fetch = seconds(None)
        warm: list[float] = []
        while len(warm) < self.rounds and sum(warm) < LONG_ENOUGH_SECONDS:
            warm.append(seconds(fetch if boxes else None)[0])
        return {"cold": cold, "warm": statistics.median(warm)}

    def cell(self, file: File, boxes: list[Box], to_gpu: bool) -> dict[str, Times]:
        with new_daemon(self.folder, self.device) as daemon:
            found = {"brickcache": self.times(file, boxes, partial(self.ours, file, daemon, to_gpu))}
        for name, open_it in peers_for(file.path, self.pool, self.threads).items():
            for way in ("_pinned", "_pageable") if to_gpu else ("",):
                found[name + way] = self.times(file, boxes, partial(self.peer, file, open_it, way))
                self.pool.tell(None)
                gc.collect(1)
        return found


def main(folder: str, volume_bytes: str, device: str, rounds: str) -> None:
    timer = Timer(Path(folder), int(volume_bytes), device, int(rounds))
    seconds = {}
    for file in files(Path(folder), int(volume_bytes)):
        jobs = jobs_in(file.voxels.shape, device != "host")
        seconds[file.name] = {
            job: timer.cell(file, boxes, job == "all_to_gpu") for job, boxes in jobs.items()
        }
    json.dump(seconds, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
