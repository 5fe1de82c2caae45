"""What a volume tells, its bricks, and its errors."""

import ctypes
import gc
import gzip
import os
import pickle

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
import zarr
from conftest import eventually, noise
from python.support import ON_GPU, daemon_of, opened, padded, write

import brickcache

host_only = pytest.mark.skipif(ON_GPU, reason="needs the host back end")


def test_shape_spacing_and_levels(cache, tmp_path):
    data = noise((64, 96, 128))
    nrrd.write(str(tmp_path / "v.nrrd"), data, {"spacings": [2, 2, 2], "units": ["mm"] * 3}, index_order="C")
    volume = opened(cache, tmp_path / "v.nrrd")
    assert (volume.shape, volume.dtype, volume.ndim, len(volume)) == (data.shape, data.dtype, 3, 64)
    assert (volume.size, volume.nbytes, volume.spacing) == (data.size, data.nbytes, (2, 2, 2))
    assert [level.shape for level in volume.levels] == [(64, 96, 128), (32, 48, 64), (16, 24, 32)]
    coarse = volume.levels[1]
    assert (coarse.level, coarse.scale, coarse.spacing) == (1, (2, 2, 2), (4, 4, 4))
    assert np.abs(coarse[...] - data.reshape(32, 2, 48, 2, 64, 2).mean((1, 3, 5))).max() <= 0.5


def test_a_note_says_what_else_there_is_to_know(cache, tmp_path):
    nibabel.save(nibabel.AnalyzeImage(noise((3, 4, 5), "i2"), np.eye(4)), tmp_path / "v.hdr")
    assert "sides are unknown" in opened(cache, tmp_path / "v.hdr").note


def test_time_and_channel(cache, tmp_path):
    data = write(tmp_path / "v.h5", (3, 2, 5, 6, 7))
    with pytest.raises(brickcache.RequestError, match="axes"):
        opened(cache, tmp_path / "v.h5")
    volume = opened(cache, tmp_path / "v.h5", axes="tczyx", time=1)
    assert (volume.time_points, volume.channels, volume.time, volume.channel) == (3, 2, 1, 0)
    np.testing.assert_array_equal(volume.at(channel=1), data[1, 1])
    np.testing.assert_array_equal(volume.at(time=-1), data[2, 0])
    with pytest.raises(IndexError, match="channel 2"):
        volume.at(channel=2)


def test_arrays_are_listed_and_each_name_opens(cache, tmp_path):
    data = noise((4, 5, 6))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file["flat"] = data[0]
        for i in range(300):
            file[f"é/{i:03}"] = data + i
    group = zarr.open_group(tmp_path / "v.zarr")
    with tifffile.TiffWriter(tmp_path / "v.tif", ome=True) as writer:
        for i, name in enumerate("ab"):
            group.create_array(name, data=data + i)
            writer.write(data + i, photometric="minisblack", metadata={"axes": "ZYX", "Name": name})
    nibabel.save(nibabel.Nifti1Image(data.T, np.eye(4)), tmp_path / "v.nii.gz")
    for name, count in {"v.h5": 300, "v.zarr": 2, "v.tif": 2, "v.nii.gz": 1}.items():
        names = brickcache.arrays(tmp_path / name, daemon=daemon_of(cache))
        assert len(names) == count
        np.testing.assert_array_equal(opened(cache, tmp_path / name, names[-1]), data + count - 1)
    with pytest.raises(FileNotFoundError):
        brickcache.arrays(tmp_path / "none", daemon=daemon_of(cache))
    (tmp_path / "text.gz").write_bytes(gzip.compress(b"no volume"))
    with pytest.raises(brickcache.UnreadableError):
        brickcache.arrays(tmp_path / "text.gz", daemon=daemon_of(cache))


@pytest.mark.parametrize("dtype", ["u1", ">u2", np.float32])
def test_bare_voxels_under_a_name_that_is_not_utf8(cache, tmp_path, dtype):
    data, path = noise((4, 5, 6), dtype), tmp_path / os.fsdecode(b"\xff.raw")
    with pytest.raises(brickcache.NotFoundError) as error:
        opened(cache, path)
    assert str(path) in str(error.value)
    assert pickle.loads(pickle.dumps(error.value)).code == "not_found"
    path.write_bytes(b"head" + data.tobytes())
    np.testing.assert_array_equal(opened(cache, path, shape=data.shape, dtype=dtype, offset=4), data)


def test_a_pickle_finds_its_file_from_another_folder_but_never_shows_a_changed_one(
    cache, tmp_path, monkeypatch
):
    data = write(tmp_path / "v.h5")
    monkeypatch.chdir(tmp_path)
    stored = pickle.dumps(opened(cache, "v.h5"))
    monkeypatch.chdir("/")
    brickcache.disconnect()
    np.testing.assert_array_equal(pickle.loads(stored), data)
    newer = write(tmp_path / "v.h5", seed=1)
    brickcache.disconnect()
    with pytest.raises(brickcache.ChangedError):
        pickle.loads(stored)[0]
    np.testing.assert_array_equal(opened(cache, tmp_path / "v.h5"), newer)


@host_only
def test_a_brick_is_read_only_in_place_and_leased_while_any_tensor_lives(cache, tmp_path):
    data = write(tmp_path / "v.h5")
    volume = opened(cache, tmp_path / "v.h5")
    brick, beyond = volume.bricks([(1, 0, 2), (9, 9, 9)])
    assert (brick.origin, brick.shape, brick.zero, beyond.zero) == ((31, -1, 63), (34, 34, 34), False, True)
    view = np.from_dlpack(brick)[1:]
    assert np.shares_memory(view, np.asarray(volume.brick(1, 0, 2))) and not view.flags.writeable
    assert np.from_dlpack(brick, copy=True).flags.writeable
    del brick, beyond, volume
    brickcache.disconnect()
    gc.collect()
    cache.output("evict", "--all")
    assert cache.stats()["leases"] == 1
    np.testing.assert_array_equal(view, padded(data, (32, -1, 63), (33, 34, 34)))
    del view
    eventually(lambda: cache.stats()["leases"] == 0)


def test_an_ome_zarrs_labels_are_listed_beside_its_image(cache, tmp_path):
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    for name in ("", "labels/cells"):
        group = zarr.open_group(tmp_path, path=name, zarr_format=2)
        group.create_array("0", data=noise((4, 5, 6)))
        group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0"}]}]
    assert brickcache.arrays(tmp_path, daemon=daemon_of(cache)) == ["", "labels/cells"]


def test_bricks_past_the_quota_are_refused(cache, tmp_path):
    write(tmp_path / "v.h5")
    volume = opened(cache, tmp_path / "v.h5")
    with pytest.raises(brickcache.LimitError, match="quota"):
        volume.bricks([(0, 0, 0)] * 1000)
    held = volume.bricks([(0, 0, 0)] * 300)
    with pytest.raises(TimeoutError, match="quota"):
        volume.bricks([(0, 0, 0)] * len(held), timeout=0.1)


@host_only
def test_a_gpu_array_needs_a_gpu(cache, tmp_path):
    write(tmp_path / "v.h5")
    with pytest.raises(brickcache.DeviceError, match="host memory"):
        opened(cache, tmp_path / "v.h5").gpu[0]


def test_a_copy_is_flagged_as_one_for_dlpack(cache, tmp_path):
    def flags(capsule):
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        return ctypes.c_uint64.from_address(address + 24).value

    write(tmp_path / "v.h5")
    brick = opened(cache, tmp_path / "v.h5").brick(0, 0, 0)
    read_only, copied = 1, 2
    assert flags(brick.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=True)) == copied
    assert flags(brick.__dlpack__(max_version=(1, 0))) == read_only


def test_hundreds_of_volumes_stay_open_while_they_live_and_few_after(cache, tmp_path):
    data = noise((600, 4, 4, 4))
    data.tofile(tmp_path / "series.raw")

    def opens():
        return sum(cache.stats()["latency"]["open"]["counts"])

    options = {"shape": data.shape, "dtype": data.dtype, "axes": "tzyx"}
    volumes = [opened(cache, tmp_path / "series.raw", time=time, **options) for time in range(600)]
    before = opens()
    np.testing.assert_array_equal([volume[...] for volume in volumes], data)
    assert opens() == before
    first = pickle.dumps(volumes[0])
    while volumes:
        volumes.pop(0)
    opened(cache, tmp_path / "series.raw", **options)
    np.testing.assert_array_equal(pickle.loads(first), data[0])
    assert opens() == before + 2
