"""Changes that leave no trace in a file's times. An open shows the new voxels, and an older handle never mixes."""

import contextlib
import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from conftest import can_unshare, daemon
from python.support import opened
from web_server import serving

import brickcache

SMALL, LARGE = (96, 64, 64), (96, 512, 384)  # Either side of what is always hashed.
OLD, NEW = 0x4141, 0x4242


def contiguous(path, data, **options):
    with h5py.File(path, "w", userblock_size=1 << 17) as file:
        file.create_dataset("v", data=data, **options)
    return path


def virtual(path, data):
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    layout[:] = h5py.VirtualSource(contiguous(path.with_suffix(".part"), data), "v", data.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("v", layout)
    return path.with_suffix(".part")


def chunk(path, data, **options):
    zarr.create_array(path, data=data, chunks=(32, *data.shape[1:]), compressors=None, **options)
    return path / ("c/0/0/0" if options else "c/2/0/0")


def slices(path, data):
    path.mkdir()
    for z, plane in enumerate(data):
        tifffile.imwrite(path / f"{z}.tif", plane)
    return path / "95.tif"


# Each writes a volume, and returns the file that has its last slice.
WRITERS = {
    "hdf5": contiguous,
    "hdf5_chunks": lambda path, data: contiguous(path, data, chunks=(32, *data.shape[1:])),
    "virtual": virtual,
    "zarr": chunk,
    "shard": lambda path, data: chunk(path, data, shards=data.shape),
    "tiff": lambda path, data: tifffile.imwrite(path, data) or path,
    "slices": slices,
    "mrc": lambda path, data: mrcfile.write(path, data) or path,
    "nifti": lambda path, data: path.write_bytes(nibabel.Nifti1Image(data.T, None).to_bytes()) and path,
}


@contextlib.contextmanager
def mapped(path):
    """Gives a function that rewrites all voxels. It reads them first, so that memory takes no fault for the write."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:

        def rewrite(old, new):
            mapping[:] = mapping[:].replace(old.to_bytes(2) * 32, new.to_bytes(2) * 32)

        yield rewrite


@pytest.fixture(params=["disk", "memory"])
def folder(request, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if request.param == "memory" else tmp_path) as name:
        yield Path(name)


def is_old_or_refused(volume):
    with contextlib.suppress(brickcache.ChangedError):
        return (volume[-1] == OLD).all()
    return True


@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_that_stays(cache, folder, name):
    with mapped(WRITERS[name](folder / "v", np.full(SMALL, OLD, "u2"))) as rewrite:
        rewrite(OLD, OLD)
        before = opened(cache, folder / "v")
        assert before[0, 0, 0] == OLD
        rewrite(OLD, NEW)
        assert is_old_or_refused(before)
        assert (opened(cache, folder / "v")[-1] == NEW).all()
        rewrite(NEW, OLD)
        assert (opened(cache, folder / "v")[-1] == OLD).all()


@pytest.mark.parametrize("opens_before", [False, True])
@pytest.mark.parametrize("has_left", [False, True])
def test_a_writer_of_a_large_file(cache, folder, opens_before, has_left):
    path = contiguous(folder / "v", np.full(LARGE, OLD, "u2"))
    with contextlib.ExitStack() as writer:
        rewrite = writer.enter_context(mapped(path)) if opens_before else None
        before = opened(cache, path)
        assert before[0, 0, 0] == OLD
        (rewrite or writer.enter_context(mapped(path)))(OLD, NEW)
        if has_left:
            writer.close()
        assert is_old_or_refused(before)
        assert (opened(cache, path)[::95, 0, 0] == NEW).all()
        brickcache.disconnect()
        assert is_old_or_refused(pickle.loads(pickle.dumps(before)))


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_a_file_that_is_only_staged_stays_shared(cache, folder, shape):
    path = contiguous(folder / "v", np.full(shape, OLD, "u2"))
    volume = opened(cache, path)
    volume[0, 0, 0]
    misses = cache.stats()["gpu"]["misses"]
    brickcache.disconnect()
    assert opened(cache, path)[0, 0, 0] == pickle.loads(pickle.dumps(volume))[0, 0, 0] == OLD
    assert cache.stats()["gpu"]["misses"] == misses


def test_a_handle_outlasts_a_writer_that_only_leaves(cache, folder):
    path = contiguous(folder / "v", np.full(LARGE, OLD, "u2"))
    with mapped(path):
        volume = opened(cache, path)
    brickcache.disconnect()
    assert (volume[-1] == OLD).all()


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_stale_levels_do_not_survive_a_restart(tmp_path, folder, shape):
    path = contiguous(folder / "v", np.full(shape, OLD, "u2"))
    for value in (OLD, NEW):
        with daemon(tmp_path) as cache:
            assert opened(cache, path).levels[1][0, 0, 0] == value
            brickcache.disconnect()
        with mapped(path) as rewrite:
            rewrite(OLD, NEW)


@pytest.mark.parametrize("spared", [[], ["zarr.json"]])
def test_a_served_zarr_that_is_replaced_with_its_dates_kept(cache, tmp_path, spared):
    for name, value, age in (("v", OLD, 100), ("new", NEW, 200)):
        chunk(tmp_path / name, np.full(SMALL, value, "u2"))
        for file in (tmp_path / name).rglob("*"):
            os.utime(file, (time.time() - age,) * 2)
    with serving(tmp_path) as server:
        server.dates_only = True
        before = opened(cache, server.url)
        assert not spared or before[0, 0, 0] == OLD
        shutil.copytree(tmp_path / "new", tmp_path / "v", dirs_exist_ok=True, ignore=lambda *_: spared)
        with pytest.raises(brickcache.ChangedError):
            before[-1]
        assert (opened(cache, server.url)[...] == NEW).all()


def long_and_served(folder, value):
    """Its first chunks are a background that is the same in every version."""
    data = np.full((2048, 64, 64), value, "u2")
    data[:512] = 9
    zarr.create_array(folder / "v", data=data, chunks=(64, 64, 64), overwrite=True)


def test_a_background_that_stays_does_not_vouch_for_a_served_zarr(cache, tmp_path):
    long_and_served(tmp_path, OLD)
    with serving(tmp_path) as server:
        before = opened(cache, server.url)
        assert (before[0, 0, 0], before[1000, 0, 0]) == (9, OLD)
        long_and_served(tmp_path, NEW)
        with pytest.raises(brickcache.ChangedError):
            before[-1]


def test_a_handle_that_is_taken_up_again_asks_after_no_chunk_and_stays_old(cache, tmp_path):
    long_and_served(tmp_path, OLD)
    with serving(tmp_path) as server:
        before = opened(cache, server.url)
        assert before[...][-1, 0, 0] == OLD
        brickcache.disconnect()
        long_and_served(tmp_path, NEW)
        server.asked.clear()
        assert pickle.loads(pickle.dumps(before))[-1, 0, 0] == OLD
        assert not [path for _, path in server.asked if "/c/" in path]
        assert opened(cache, server.url)[-1, 0, 0] == NEW


def test_a_served_zarr_that_is_swapped_during_a_fetch_or_cannot_be_checked(cache, tmp_path):
    long_and_served(tmp_path, OLD)
    long_and_served(tmp_path / "new", NEW)

    def swap_before_the_last_chunk(request):
        if request.path.endswith("c/31/0/0") and (tmp_path / "new/v").exists():
            time.sleep(0.2)
            (tmp_path / "v").rename(tmp_path / "old")
            (tmp_path / "new/v").rename(tmp_path / "v")

    with serving(tmp_path) as server:
        before = opened(cache, server.url)
        assert before[1000, 0, 0] == OLD
        server.judge = lambda request: 400 if request.headers["Range"] == "bytes=0-0" else None
        with pytest.raises(brickcache.UnreadableError, match="cannot tell whether"):
            before[1500]
        server.judge = swap_before_the_last_chunk
        with pytest.raises(brickcache.ChangedError):
            before[-1]


def test_very_many_files_in_memory_are_watched_by_their_folders(cache):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        data = np.full((64, 256, 160), OLD, "u2")
        zarr.create_array(name, data=data, chunks=(32, 1, 32), compressors=None)
        before = opened(cache, name)
        assert before[0, 0, 0] == OLD
        watches = sum(
            each.read_text().count("inotify") for each in Path(f"/proc/{cache.process.pid}/fdinfo").iterdir()
        )
        assert 0 < watches < 1000
        with mapped(Path(name, "c/0/0/0")) as rewrite:
            rewrite(OLD, NEW)
        assert opened(cache, name)[0, 0, 0] == NEW


@can_unshare("-m")
def test_a_mapping_on_an_overlay_over_memory(tmp_path):
    program = """
import brickcache, numpy as np
voxels = np.memmap("top/v", "u1", "w+", shape=(8, 8, 8))
small = brickcache.Daemon(device="host", gpu_memory="32M", host_memory="64M", idle_exit=1, socket="socket")
for value in (1, 2):
    voxels[:] = value
    print(brickcache.open("top/v", shape=voxels.shape, dtype="u1", daemon=small)[0, 0, 0])
"""
    script = """mkdir low top memory && mount -t tmpfs none memory && mkdir memory/up memory/work &&
        mount -t overlay none -o lowerdir=low,upperdir=memory/up,workdir=memory/work top || exit 77; exec "$@" """
    command = ["unshare", "-m", "sh", "-c", script, "sh", sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("no overlay can be mounted here")
    assert done.stdout.split() == ["1", "2"], done.stderr


@pytest.mark.parametrize("place", [os.rename, os.symlink])
def test_a_folder_that_is_swapped_in_a_zarr_of_very_many_files(cache, tmp_path, place):
    for name, value in (("new", NEW), ("v", OLD)):
        zarr.create_array(tmp_path / name, data=np.full((3072, 8, 8), value, "u2"), chunks=(512, 8, 8))
    for i in range(20_001):
        (tmp_path / f"v/c/stray{i}").hardlink_to(tmp_path / "v/zarr.json")
    before = opened(cache, tmp_path / "v")
    (tmp_path / "v/c/5").rename(tmp_path / "old")
    place(tmp_path / "new/c/5", tmp_path / "v/c/5")
    assert (before[0] == OLD).all(), "the other folders are as they were"
    with pytest.raises(brickcache.ChangedError):
        before[-1]
    assert (opened(cache, tmp_path / "v")[-1] == NEW).all()


def test_a_worker_takes_up_a_zarr_with_no_look_at_its_chunks_and_still_never_mixes(cache, tmp_path):
    array = zarr.create_array(tmp_path / "v", shape=(3, 200, 200), chunks=(1, 200, 200), dtype="u2")
    array[...] = OLD
    volume = opened(cache, tmp_path / "v")
    assert volume[0, 0, 0] == OLD
    array[:2] = NEW
    brickcache.disconnect()
    assert (volume[0, 0, 0], volume[2, 0, 0]) == (OLD, OLD)
    with pytest.raises(brickcache.ChangedError):
        volume[1, 0, 0]
    assert opened(cache, tmp_path / "v")[0, 0, 0] == NEW
