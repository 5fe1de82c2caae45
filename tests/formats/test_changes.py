"""Whichever file of a volume changes, the next open shows it. Handles from before are in parts_test.cpp."""

import os
import shlex
import shutil
import subprocess

import h5py
import pytest
import tifffile
import zarr
from conftest import can_unshare, noise

OLD, NEW = noise((4, 20, 30)), noise((4, 20, 30), seed=1)


def write_part(folder, data):
    with h5py.File(folder / "part.h5", "a") as file:
        file.require_dataset("v", data.shape, data.dtype)[:] = data


def linked(folder, data):
    write_part(folder, data)
    if data is OLD:
        with h5py.File(folder / "v.h5", "w") as file:
            file["v"] = h5py.ExternalLink("part.h5", "v")
    return folder / "v.h5"


def virtual(folder, data):
    write_part(folder, data)
    if data is OLD:
        layout = h5py.VirtualLayout(data.shape, data.dtype)
        layout[:] = h5py.VirtualSource("part.h5", "v", data.shape)
        with h5py.File(folder / "v.h5", "w") as file:
            file.create_virtual_dataset("v", layout)
    return folder / "v.h5"


def slices(folder, data):
    for z, plane in enumerate(data):
        tifffile.imwrite(folder / f"{z}.tif", plane)
    return folder


def detached(folder, data):
    data.tofile(folder / "v.raw")
    if data is OLD:
        fields = "type: uint16\ndimension: 3\nsizes: 30 20 4\nendian: little\nencoding: raw\ndata file: v.raw"
        (folder / "v.nhdr").write_text("NRRD0004\n" + fields)
    return folder / "v.nhdr"


def chunks(folder, data):
    if data is OLD:
        zarr.create_array(folder / "v", data=data, chunks=data.shape, compressors=None)
    data.tofile(folder / "v/c/0/0/0")
    return folder / "v"


def very_many_chunks(folder, data):
    path = chunks(folder, data)
    for i in range(20_001 if data is OLD else 0):
        (path / f"c/stray{i}").hardlink_to(path / "zarr.json")
    return path


@pytest.mark.parametrize("write", [linked, virtual, slices, detached, chunks, very_many_chunks])
def test_a_part_that_is_rewritten_in_place_shows_at_the_next_open(cache, tmp_path, write):
    path = write(tmp_path, OLD)
    cache.check(OLD, path)
    misses = cache.stats()["gpu"]["misses"]
    cache.check(OLD, path)
    assert cache.stats()["gpu"]["misses"] == misses, "unchanged, it is still cached"
    cache.check(NEW, write(tmp_path, NEW))


@pytest.mark.parametrize("write", [chunks, very_many_chunks])
def test_a_chunk_that_goes_or_comes_shows_too(cache, tmp_path, write):
    path = write(tmp_path, OLD)
    cache.check(OLD, path)
    (path / "c/0/0/0").unlink()
    cache.check(0 * OLD, path)
    cache.check(NEW, write(tmp_path, NEW))


def test_a_copy_by_links_is_a_volume_of_its_own(cache, tmp_path):
    path = very_many_chunks(tmp_path, OLD)
    copy = shutil.copytree(path, tmp_path / "copy", copy_function=os.link)
    (copy / "c/0/0/0").unlink()
    NEW.tofile(copy / "c/0/0/0")
    cache.check(OLD, path)
    cache.check(NEW, copy)


def with_mount(cache, source, target):
    script = f'mount --bind {shlex.quote(str(source))} {shlex.quote(str(target))} && exec "$@"'
    return cache.called_from("unshare", "-m", "sh", "-c", script, "sh")


@can_unshare("-m")
@pytest.mark.parametrize(
    ("write", "part"),
    [(linked, "part.h5"), (virtual, "part.h5"), (slices, "2.tif"), (detached, ""), (chunks, "v/c")],
)
def test_a_caller_with_other_mounts_gets_the_same_files_or_a_refusal(cache, tmp_path, write, part):
    own, other = tmp_path / "own", tmp_path / "other"
    for folder in (other, own):
        folder.mkdir()
        path = write(folder, OLD)
    with_mount(cache, own, own).check(OLD, path)
    assert "other mounts" in with_mount(cache, other / part, own / part).refusal(path)
    (tmp_path / "empty").mkdir()
    unseen = tmp_path / "empty" / path.relative_to(tmp_path)
    assert "other mounts" in with_mount(cache, tmp_path, tmp_path / "empty").refusal(unseen)


@can_unshare("-m")
@pytest.mark.parametrize("write", [linked, chunks])
def test_a_caller_may_have_a_mount_where_the_daemon_has_a_link(cache, tmp_path, write):
    for name in ("host/storage", "container/data"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "host/data").symlink_to("storage")
    path = write(tmp_path / "host/data", OLD)
    script = (
        'cd "$0" && mount --bind host/storage container/data && mount --rbind container host && exec "$@"'
    )
    cache.called_from("unshare", "-m", "sh", "-c", script, str(tmp_path)).check(OLD, path)


@can_unshare("-m")
def test_another_processs_root_is_not_taken_for_the_daemons(cache, tmp_path):
    for name, data in (("other", NEW), ("own", OLD)):
        (tmp_path / name).mkdir()
        path = linked(tmp_path / name, data)
    script = "mount --bind other own && echo && read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        assert "not the same file" in cache.refusal(f"/proc/{other.pid}/root{path}")


def test_a_descriptor_is_the_callers(cache, tmp_path):
    path = linked(tmp_path, OLD)
    cache.called_from("sh", "-c", f'exec "$@" 4< {shlex.quote(str(path))}', "sh").check(OLD, "/dev/fd/4")
