"""The files of the `everyday` part. No size is a multiple of a chunk's."""

import gzip
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np
import pydicom
import tensorstore as ts
import tifffile
from everyday_readers import CORES, Voxels


@dataclass(frozen=True)
class File:
    name: str
    path: Path
    voxels: Voxels


def walls(shape: tuple[int, int, int]) -> Voxels:
    """Smooth, with noise in every voxel and no zeros."""
    voxels = np.empty(shape, np.uint16)
    y, x = (np.arange(length, dtype=np.float32) / 23 for length in shape[1:])

    def fill(row: tuple[int, int]) -> None:
        z, rows = row[0], slice(row[1], row[1] + 512)
        level = np.outer(np.cos(y[rows]), np.sin(x)) + np.sin(y[rows, None]) * np.cos(
            z / 23, dtype=np.float32
        )
        noise = np.random.default_rng(row).integers(0, 8, level.shape, np.uint16)
        voxels[z, rows] = (300 + 120 * level).astype(np.uint16) + noise

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(fill, [(z, first) for z in range(shape[0]) for first in range(0, shape[1], 512)]))
    return voxels


def write_hdf5(path: Path, voxels: Voxels, chunks: tuple[int, ...] | None = None) -> None:
    gzipped = {"compression": "gzip", "compression_opts": 1, "shuffle": True} if chunks else {}
    with h5py.File(path, "w") as file:
        file.create_dataset("volume", data=voxels, chunks=chunks, **gzipped)


def write_zarr(path: Path, voxels: Voxels, chunks: tuple[int, ...], inner: tuple[int, ...] = ()) -> None:
    blosc = {"cname": "zstd", "clevel": 3, "shuffle": "shuffle"}
    codecs: list[dict[str, Any]] = [{"name": "bytes"}, {"name": "blosc", "configuration": blosc}]
    if inner:
        codecs = [{"name": "sharding_indexed", "configuration": {"chunk_shape": inner, "codecs": codecs}}]
    voxels = voxels.reshape(voxels.shape[-len(chunks) :])
    grid = {"name": "regular", "configuration": {"chunk_shape": chunks}}
    metadata = {"shape": voxels.shape, "data_type": "uint16", "chunk_grid": grid, "codecs": codecs}
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}, "metadata": metadata}
    ts.open({**spec, "context": {"file_io_sync": False}}, create=True).result().write(voxels).result()


def write_reversed(path: Path, voxels: Voxels, spec: dict[str, Any]) -> None:
    """For the formats that list x first."""
    spec = {**spec, "kvstore": {"driver": "file", "path": str(path)}, "context": {"file_io_sync": False}}
    ts.open(spec, create=True, dtype=ts.uint16, shape=voxels.T.shape).result().write(voxels.T).result()


def write_n5(path: Path, voxels: Voxels) -> None:
    metadata = {"blockSize": [64, 64, 64], "compression": {"type": "gzip", "level": 1}}
    write_reversed(path, voxels, {"driver": "n5", "metadata": metadata})


def write_precomputed(path: Path, voxels: Voxels) -> None:
    sharding = {"@type": "neuroglancer_uint64_sharded_v1", "hash": "identity", "data_encoding": "gzip"}
    bits = {"preshift_bits": 5, "minishard_bits": 2, "shard_bits": 3}
    scale = {"chunk_size": [64, 64, 64], "encoding": "raw", "sharding": sharding | bits}
    write_reversed(path, voxels[None], {"driver": "neuroglancer_precomputed", "scale_metadata": scale})


def write_dicom(path: Path, voxels: Voxels) -> None:
    path.mkdir()
    image = pydicom.Dataset()
    image.SOPClassUID, image.SeriesInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
    image.ImageOrientationPatient, image.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.5]
    for z, plane in enumerate(voxels):
        image.ImagePositionPatient = [0, 0, z]
        image.set_pixel_data(plane, "MONOCHROME2", 12)
        image.save_as(path / f"{z}.dcm", enforce_file_format=True)


def write_tiff(path: Path, voxels: Voxels) -> None:
    tifffile.imwrite(path, voxels, compression="zlib", compressionargs={"level": 1}, maxworkers=CORES)


def write_nifti(path: Path, voxels: Voxels) -> None:
    path.write_bytes(gzip.compress(nibabel.Nifti1Image(voxels.T, np.eye(4)).to_bytes(), 1))


def files(folder: Path, volume_bytes: int) -> Iterator[File]:
    """A scan is an eighth of the others, as scans are."""
    side = round((volume_bytes / 2) ** (1 / 3))
    shape = (side * 9 // 10 | 1, side | 1, side * 10 // 9 | 1)
    volume = walls(shape)
    scan = np.ascontiguousarray(volume[: shape[0] // 2 | 1, : shape[1] // 2 | 1, : shape[2] // 2 | 1])
    width = round(volume.size**0.5) | 1
    plane = (1, *shape[1:])
    kinds: dict[str, tuple[Voxels, Callable[[Path, Voxels], None]]] = {
        "hdf5_contiguous.h5": (volume, write_hdf5),
        "hdf5_cubes.h5": (volume, partial(write_hdf5, chunks=(64, 64, 64))),
        "hdf5_slices.h5": (volume, partial(write_hdf5, chunks=plane)),
        "zarr_cubes.zarr": (volume, partial(write_zarr, chunks=(128, 128, 128))),
        "zarr_planes.zarr": (volume, partial(write_zarr, chunks=plane)),
        "zarr_shards.zarr": (volume, partial(write_zarr, chunks=(256, 256, 256), inner=(32, 32, 32))),
        "tiff_stack.tif": (volume, write_tiff),
        "nifti.nii.gz": (scan, write_nifti),
        "zarr_2d.zarr": (walls((1, width, width)), partial(write_zarr, chunks=(512, 512))),
        "n5.n5": (volume, write_n5),
        "precomputed.precomputed": (volume, write_precomputed),
        "dicom.dicom": (volume, write_dicom),
        "npy.npy": (volume, np.save),
    }
    for name, (voxels, write) in kinds.items():
        write(folder / name, voxels)
        yield File(name.partition(".")[0], folder / name, voxels)
