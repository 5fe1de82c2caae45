"""The usual readers of each format, with their caches on and every core. Each fills memory that it is given."""

import math
import mmap
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np
import pydicom
import tensorstore as ts
import tifffile
from numpy.typing import NDArray
from pydicom.pixels.utils import pixel_array

sitk: Any = find_spec("SimpleITK") and import_module("SimpleITK")

CORES = len(os.sched_getaffinity(0))

Voxels = NDArray[np.uint16]
Box = tuple[slice, ...]
Read = Callable[[Box, Voxels | None], Voxels]
"""Returns the box's voxels, in the memory that is given or else in an array of its own."""


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in box)


def or_new(out: Voxels | None, box: Box) -> Voxels:
    return np.empty(shape_of(box), np.uint16) if out is None else out


def open_hdf5(path: Path) -> Any:
    return h5py.File(path, rdcc_nbytes=2**40, rdcc_nslots=10_007, rdcc_w0=0)["volume"]


def with_h5py(path: Path) -> Read:
    volume = open_hdf5(path)

    def read(box: Box, out: Voxels | None) -> Voxels:
        volume.read_direct(out := or_new(out, box), box)
        return out

    return read


class H5pyPool:
    """A process for each core, since h5py holds a lock. Each keeps the same chunks, and fills shared memory."""

    def __init__(self, most_bytes: int) -> None:
        """Call it before any library starts a thread."""
        self.memory = np.frombuffer(mmap.mmap(-1, most_bytes), np.uint16)
        self.pipes = []
        fork = multiprocessing.get_context("fork")
        for index in range(CORES):
            ours, theirs = fork.Pipe()
            fork.Process(target=self._serve, args=(theirs, index), daemon=True).start()
            theirs.close()
            self.pipes.append(ours)

    def staging(self, box: Box) -> Voxels:
        return self.memory[: math.prod(shape_of(box))].reshape(shape_of(box))

    def _serve(self, pipe: Connection, index: int) -> None:
        volume: Any = None
        self.memory.max()  # So that no read pays for mapping it.
        while True:
            order = pipe.recv()
            if isinstance(order, tuple):
                self._read_share(volume, order, index)
            else:
                volume = order and open_hdf5(order)
            pipe.send(None)

    def _read_share(self, volume: Any, box: Box, index: int) -> None:
        chunk = volume.chunks or (4, *volume.shape[1:])
        ranges = [range(axis.start // n, -(-axis.stop // n)) for axis, n in zip(box, chunk, strict=True)]
        for z, y, x in product(*ranges):
            if (z + 3 * y + 7 * x) % CORES != index:
                continue
            source, target = [], []
            for at, n, axis in zip((z, y, x), chunk, box, strict=True):
                lo, hi = max(at * n, axis.start), min(at * n + n, axis.stop)
                source.append(slice(lo, hi))
                target.append(slice(lo - axis.start, hi - axis.start))
            volume.read_direct(self.staging(box), tuple(source), tuple(target))

    def tell(self, order: Path | Box | None) -> None:
        """A file to open, a box to read, or None to close the file."""
        for pipe in self.pipes:
            pipe.send(order)
        for pipe in self.pipes:
            pipe.recv()

    def open(self, path: Path) -> Read:
        self.tell(path)

        def read(box: Box, _out: Voxels | None) -> Voxels:
            self.tell(box)
            return self.staging(box)

        return read


def with_tensorstore(path: Path, driver: str = "zarr3") -> Read:
    cores = {"limit": CORES}
    context = {
        "cache_pool": {"total_bytes_limit": 2**40},
        "data_copy_concurrency": cores,
        "file_io_concurrency": cores,
    }
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(path)}, "context": context}
    volume: Any = ts.open({**spec, "recheck_cached_data": False}).result()
    volume = volume if driver == "zarr3" else volume.T
    volume = volume[None] if volume.ndim == 2 else volume[0] if volume.ndim == 4 else volume

    def read(box: Box, out: Voxels | None) -> Voxels:
        if out is None:
            return np.asarray(volume[box].read().result())
        # One copy into given memory runs on few threads, so each layer or row of chunks gets its own.
        source = volume[box].translate_to[0]
        depth, height, _ = volume.chunk_layout.read_chunk.shape
        depth = depth or 1
        corners = product(range(0, out.shape[0], depth), range(0, out.shape[1], height))
        parts = [
            np.s_[z : min(z + depth, out.shape[0]), y : min(y + height, out.shape[1])] for z, y in corners
        ]
        for copy in [
            ts.array(out[part], copy=False, write=True).write(source[part].translate_to[0]) for part in parts
        ]:
            copy.result()
        return out

    return read


def plane_by_plane(
    planes: Callable[[slice], Sequence[Any]], decode: Callable[[Any], Voxels], threads: ThreadPoolExecutor
) -> Read:
    """For libraries that have no cache of their own, so the planes that they have decoded are kept."""
    decoded = cache(decode)

    def read(box: Box, out: Voxels | None) -> Voxels:
        voxels = or_new(out, box)
        wanted = planes(box[0])

        def fill(first: int, step: int) -> None:
            for z in range(first, len(wanted), step):
                voxels[z] = decoded(wanted[z])[box[1:]]

        if len(wanted) == 1:
            fill(0, 1)
        else:
            list(threads.map(partial(fill, step=CORES), range(CORES)))
        return voxels

    return read


def with_tifffile(path: Path, threads: ThreadPoolExecutor) -> Read:
    file = tifffile.TiffFile(path)
    file.filehandle.set_lock(True)
    file.pages.cache = file.pages.useframes = True
    return plane_by_plane(lambda part: file.pages[part], lambda page: page.asarray(maxworkers=1), threads)


def with_pydicom(path: Path, threads: ThreadPoolExecutor) -> Read:
    def height(file: Path) -> float:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["ImagePositionPatient"])
        return float(header.ImagePositionPatient[2])

    files = sorted(path.iterdir(), key=height)
    return plane_by_plane(lambda part: files[part], pixel_array, threads)


def with_simpleitk(path: Path) -> Read:
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path))
    image = cache(lambda: sitk.ReadImage(names))

    def read(box: Box, out: Voxels | None) -> Voxels:
        voxels = or_new(out, box)
        voxels[...] = sitk.GetArrayViewFromImage(image())[box]
        return voxels

    return read


def with_numpy(path: Path, threads: ThreadPoolExecutor) -> Read:
    """Mapped, and copied on every core if that pays."""
    volume = np.asarray(np.load(path, mmap_mode="r"))

    def read(box: Box, out: Voxels | None) -> Voxels:
        voxels = or_new(out, box)
        if voxels.nbytes < 4 << 20:
            np.copyto(voxels, volume[box])
        else:
            list(threads.map(np.copyto, np.array_split(voxels, CORES), np.array_split(volume[box], CORES)))
        return voxels

    return read


def with_nibabel(path: Path, keep: bool) -> Read:
    """Either through its proxy, which stops unpacking where it can, or with the whole array kept."""
    image: Any = nibabel.load(path, keep_file_open=True)
    array = cache(lambda: np.asanyarray(image.dataobj) if keep else image.dataobj)

    def read(box: Box, out: Voxels | None) -> Voxels:
        voxels = or_new(out, box)
        voxels[...] = array()[box[::-1]].T
        return voxels

    return read


def peers_for(path: Path, pool: H5pyPool, threads: ThreadPoolExecutor) -> dict[str, Callable[[Path], Read]]:
    by_ending: dict[str, dict[str, Callable[[Path], Read]]] = {
        ".h5": {"h5py": with_h5py, "h5py_pool": pool.open},
        ".zarr": {"tensorstore": with_tensorstore},
        ".tif": {"tifffile": partial(with_tifffile, threads=threads)},
        ".n5": {"tensorstore": partial(with_tensorstore, driver="n5")},
        ".precomputed": {"tensorstore": partial(with_tensorstore, driver="neuroglancer_precomputed")},
        ".dicom": {"pydicom": partial(with_pydicom, threads=threads)}
        | ({"simpleitk": with_simpleitk} if sitk else {}),
        ".npy": {"numpy": partial(with_numpy, threads=threads)},
        ".gz": {
            "nibabel": partial(with_nibabel, keep=False),
            "nibabel_kept": partial(with_nibabel, keep=True),
        },
    }
    return by_ending[path.suffix]
