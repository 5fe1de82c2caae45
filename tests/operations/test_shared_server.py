"""What one of many users of a machine needs of the command line."""

import os
import socket
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import tifffile
from conftest import Cache, daemon, eventually, noise

SMALL = ["--device", "host", "--config", os.devnull]


def start(folder, *options):
    subprocess.run(["brickcached", *SMALL, "--detach", "--socket", folder / "socket", *options], check=True)
    return Cache(folder, None)


def test_stop_ends_the_daemon_unless_it_is_in_use(tmp_path):
    cache = start(tmp_path, "--idle-exit", "60", "--gpu-memory", "64M", "--host-memory", "256M")
    pid = cache.stats()["pid"]
    version = subprocess.run(["brickcached", "--version"], capture_output=True, text=True, check=True).stdout
    assert f"{version.strip()}, process {pid}," in cache.output("stats")
    command = ["brickcache", "stats", "--watch", "--socket", tmp_path / "socket"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as watcher:
        try:
            eventually(lambda: cache.stats()["clients"] == 2)
            refused = cache.run("stop")
            assert refused.returncode == 1 and f"brickcache ({watcher.pid})" in refused.stderr
            assert f"process {pid}" in cache.output("stop", "--force")
        finally:
            watcher.kill()
    assert not (tmp_path / "socket").exists()
    assert "No daemon" in cache.output("stop")


OTHER_PROGRAM = """
import socket, sys
server = socket.socket(fileno=int(sys.argv[1]))
while True:
    client, _ = server.accept()
    client.recv(4096)
    client.sendall(bytes.fromhex(sys.argv[2]))
"""


def refusal_of_a_version(tmp_path):
    """The bytes with which a daemon answers a Hello of another version."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "listener"))
        listener.listen()
        with (
            subprocess.Popen(
                ["brickcache", "stats", "--socket", tmp_path / "listener"], stderr=subprocess.DEVNULL
            ),
            listener.accept()[0] as link,
        ):
            hello = link.recv(4096)
    with daemon(tmp_path), socket.socket(socket.AF_UNIX) as link:
        link.connect(str(tmp_path / "socket"))
        link.sendall(hello[:-4] + (99).to_bytes(4, "little"))
        return link.recv(4096)


@pytest.mark.parametrize("is_daemon", [True, False])
def test_stop_ends_a_daemon_of_another_release_and_not_who_made_its_socket(tmp_path, is_daemon):
    answer = refusal_of_a_version(tmp_path) if is_daemon else b"HTTP/1.1 400 Bad Request"
    cache = Cache(tmp_path, None)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        command = [sys.executable, "-c", OTHER_PROGRAM, str(listener.fileno()), answer.hex()]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as other:
            try:
                if is_daemon:
                    assert f'brickcache stop --socket "{tmp_path}/socket"' in cache.run("stats").stderr
                assert (cache.run("stop").returncode, other.poll()) == ((0, -15) if is_daemon else (1, None))
            finally:
                other.kill()


def test_budgets_as_percentages_and_a_limit_on_readers(tmp_path):
    (tmp_path / "conf").write_text("host-memory = 4 %\nreaders = 1\n")
    with open("/proc/meminfo") as lines:
        total = int(lines.readline().split()[1]) * 1024
    command = [
        "brickcached",
        "--device",
        "host",
        "--config",
        tmp_path / "conf",
        "--socket",
        tmp_path / "socket",
    ]
    subprocess.run(
        [*command, "--detach", "--idle-exit", "60", "--gpu-memory", "1%", "--quota", "12.5%"], check=True
    )
    cache = Cache(tmp_path, None)
    stats = cache.stats()
    cache.output("stop")
    slots = stats["gpu"]["budget_bytes"]
    assert 0 < slots <= total / 100 and stats["readers"]["running"] == 1
    assert [stats["host"]["budget_bytes"], stats["quota_bytes"]] == pytest.approx(
        [4 * slots, slots / 8], abs=5 << 20
    )
    for share in ("0%", "101%", "%", "1,5%", "nan%"):
        done = subprocess.run([*command, "--gpu-memory", share], capture_output=True, text=True, check=False)
        assert done.returncode == 2 and "25%" in done.stderr


def test_preload_takes_many_paths_and_goes_on_past_a_bad_one(cache, tmp_path):
    paths = [tmp_path / f"{n}.npy" for n in range(9)]
    for n, path in enumerate(paths):
        np.save(path, noise((20, 30, 40), seed=n))
    paths[4].write_bytes(b"nothing")
    done = cache.run("preload", *paths)
    assert done.returncode == 1 and "4.npy: it is not" in done.stderr and "1 of 9 paths failed" in done.stderr
    assert all((f"{path}: Loaded 2 bricks" in done.stdout) == (path != paths[4]) for path in paths)
    cached = {volume["path"] for volume in cache.stats()["volume_list"] if volume["gpu_bytes"]}
    assert cached >= set(map(str, paths[:4] + paths[5:]))


def test_a_region_may_be_one_plane(cache, tmp_path):
    data = noise((9, 10, 11))
    np.save(tmp_path / "v.npy", data)
    cache.check(data[5:6, :, 10:], tmp_path / "v.npy", "--region", "5,:,10")
    assert "past the end of z" in cache.refusal(tmp_path / "v.npy", "--region", "9,:,:")
    assert "not of the form" in cache.refusal(tmp_path / "v.npy", "--region", "5,,")


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f4"])
def test_read_writes_a_tiff_with_its_spacing(cache, tmp_path, dtype):
    data = noise((3, 41, 71), dtype)
    image = nibabel.Nifti1Image(data.T, np.diag([0.25, 0.3, 2, 1]), dtype=dtype)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "v.nii")
    cache.output("read", tmp_path / "v.nii", "-o", tmp_path / "v.TIF")
    with tifffile.TiffFile(tmp_path / "v.TIF") as file:
        assert np.array_equal(file.asarray(), data) and np.array_equal(file.pages[2].asarray(), data[2])
        assert (file.imagej_metadata["spacing"], file.pages[0].resolution[0]) == (2, 4)
    cache.check(data, tmp_path / "v.TIF")
    info = cache.info(tmp_path / "v.TIF")
    assert (info["spacing"], info["spacing_unit"]) == (pytest.approx([2, 0.3, 0.25]), "micrometer")


def test_a_tiff_is_not_written_among_the_slices_that_it_is_read_from(cache, tmp_path):
    for z in range(2):
        tifffile.imwrite(tmp_path / f"{z}.tif", noise((8, 8)))
    assert "would pass for a slice" in cache.run("read", tmp_path, "-o", tmp_path / "1.tif").stderr
