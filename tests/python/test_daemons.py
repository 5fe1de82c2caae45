"""The daemon that the package starts by itself. Each test has default folders of its own."""

import contextlib
import fcntl
import os
import pickle
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from conftest import eventually
from python.support import ON_GPU, write

import brickcache

SMALL = brickcache.Daemon(gpu_memory="32M", host_memory=64 << 20, idle_exit=1)


def pid_at(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))
        return struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def has_ended(lock):
    with open(lock) as file:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
        except BlockingIOError:
            return False


@pytest.fixture
def home(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, folder)
        monkeypatch.delenv("BRICKCACHE_SOCKET", raising=False)
        yield Path(folder) / "brickcache"
        brickcache.disconnect()
        for lock in Path(folder).glob("brickcache/*.lock"):
            if not has_ended(lock):
                # It may be ending by itself just now.
                with contextlib.suppress(FileNotFoundError, ConnectionError, ProcessLookupError):
                    os.kill(pid_at(lock.with_suffix("")), signal.SIGTERM)
                eventually(lambda lock=lock: has_ended(lock))


def race(path, variables):
    """Starts a process for each set of variables, lets them all open at once, and returns what they got."""
    script = "import sys, brickcache\nprint(flush=True)\ninput()\n"
    script += "volume = brickcache.open(sys.argv[1], gpu_memory='8M', host_memory='64M')\n"
    script += "print(volume.daemon.device, volume[1, 2, 3], flush=True)\nsys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-B", "-c", script, path]
    racers = [subprocess.Popen(command, env={**os.environ, **each}, **pipes) for each in variables]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write("\n")
    answers = [racer.stdout.readline().split() for racer in racers]
    clients = brickcache.stats(brickcache.Daemon(device=answers[0][0]))["clients"]
    assert [racer.communicate() and racer.returncode for racer in racers] == [0] * len(racers)
    return answers, clients - 1


def test_many_that_race_share_one_daemon_which_the_command_finds(home, tmp_path):
    data = write(tmp_path / "v.h5")
    answers, clients = race(tmp_path / "v.h5", [{}] * 8)
    assert {voxel for _, voxel in answers} == {str(data[1, 2, 3])} and clients == 8
    assert [path.name for path in home.glob("*.lock")] == ["socket.lock"]
    assert "8.0 MiB" in (home / "socket.log").read_text()
    subprocess.run(["brickcache", "info", tmp_path / "v.h5"], check=True)


def test_each_gpu_gets_its_own(home, tmp_path):
    stand_ins = Path(shutil.which("brickcached")).parents[1] / "stand-ins"
    if ON_GPU or not (stand_ins / "libcuda.so.1").exists():
        pytest.skip("needs the stand-in driver")
    write(tmp_path / "v.h5")
    variables = [{"LD_LIBRARY_PATH": str(stand_ins), "CUDA_VISIBLE_DEVICES": gpu} for gpu in "010101"]
    answers, clients = race(tmp_path / "v.h5", variables)
    devices = [device for device, _ in answers]
    assert devices == devices[:2] * 3 and devices[0] != devices[1] and clients == 3
    assert len(list(home.glob("*.lock"))) == 2


def test_it_ends_when_idle_and_comes_back_when_needed_or_killed(home, tmp_path):
    data = write(tmp_path / "v.h5")
    volume = brickcache.open(tmp_path / "v.h5", daemon=SMALL)
    first = pid_at(home / "socket")
    assert os.getsid(first) != os.getsid(0), "a terminal's Ctrl-C must not reach it"
    eventually(lambda: brickcache.stats(SMALL)["uptime_seconds"] > 1.5)
    assert pid_at(home / "socket") == first, "it stays while it has a client"
    brickcache.disconnect()
    eventually(lambda: has_ended(home / "socket.lock"))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(volume)), data)
    os.kill(pid_at(home / "socket"), signal.SIGKILL)
    np.testing.assert_array_equal(volume, data)
    assert "ready" in (home / "socket.log.old").read_text()


def test_its_defaults_are_modest_and_the_configuration_file_counts(home):
    home.mkdir(0o700)
    (home / "brickcached.conf").write_text("device = host\nbrick = 16\n")
    stats = brickcache.stats()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert stats["brick"] == 16
    assert stats["gpu"]["budget_bytes"] <= memory / 32 and stats["host"]["budget_bytes"] <= memory / 8
    with pytest.warns(UserWarning, match="running already"):
        brickcache.stats(SMALL)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"gpu_memory": "1K"}, brickcache.RequestError, "gpu_memory="),
        ({"host_memory": "much"}, brickcache.RequestError, "much"),
        ({"device": "tpu"}, brickcache.RequestError, "tpu"),
        ({"device": np.int64(99)}, brickcache.DeviceError, "GPU|driver|CUDA"),
    ],
)
def test_a_daemon_that_cannot_start_says_why(home, options, kind, words):
    with pytest.raises(kind, match=words):
        brickcache.open("v.h5", **options)


def test_it_says_so_too_in_a_process_that_ignores_its_children(home):
    script = "import signal, brickcache; signal.signal(signal.SIGCHLD, signal.SIG_IGN); "
    script += "brickcache.stats(brickcache.Daemon(host_memory='1M'))"
    done = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True, check=False)
    assert "did not start" in done.stderr and 'host_memory="' in done.stderr


def test_a_default_folder_that_others_can_write_is_not_used(home):
    home.mkdir()
    home.chmod(0o777)
    with pytest.raises(brickcache.Error, match="private"):
        brickcache.stats(SMALL)
    assert list(home.iterdir()) == []


def test_a_command_starts_the_daemon_that_python_then_uses_but_stats_and_evict_do_not(home, tmp_path):
    data = write(tmp_path / "v.h5")
    for words in (["stats"], ["evict", "--all"]):
        done = subprocess.run(["brickcache", *words], capture_output=True, text=True, check=False)
        assert done.returncode == 1 and "no daemon is running" in done.stderr and not home.exists()
    command = ["brickcache", "read", tmp_path / "v.h5", "-o", tmp_path / "v.npy"]
    assert "Started a daemon" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), data)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert brickcache.stats()["tiles"]["misses"] > 0


def test_an_ending_daemon_leaves_its_successors_socket(home):
    brickcache.stats(SMALL)
    old = pid_at(home / "socket")
    with open(home / "socket.lock") as lock:
        shutil.rmtree(home)  # As at a logout.
        with socket.socket(socket.AF_UNIX) as successor:
            home.mkdir(0o700)
            successor.bind(str(home / "socket"))
            os.kill(old, signal.SIGTERM)
            eventually(lambda: has_ended(f"/proc/self/fd/{lock.fileno()}"))
            assert (home / "socket").exists()


def test_a_stopped_daemon_is_reported_and_serves_again_when_it_wakes(home):
    brickcache.stats(SMALL)
    pid = pid_at(home / "socket")
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(brickcache.DisconnectedError, match=f"kill -CONT {pid}"):
            brickcache.stats(brickcache.Daemon(socket=home / "socket"))
        with pytest.raises(brickcache.TimedOutError, match="stopped"):
            brickcache.stats(SMALL)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert brickcache.stats(SMALL) and pid_at(home / "socket") == pid


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_it_runs_on_its_clients_cores_and_not_only_its_starters(home, tmp_path):
    write(tmp_path / "v.h5")
    cores = os.sched_getaffinity(0)
    script = "import sys, brickcache; brickcache.open(sys.argv[1], gpu_memory='32M')[0]"
    subprocess.run(
        ["nice", "taskset", "-c", str(min(cores)), sys.executable, "-Bc", script, tmp_path / "v.h5"],
        check=True,
    )
    brickcache.stats()
    pid = pid_at(home / "socket")
    readers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    assert readers
    for task in map(int, readers + os.listdir(f"/proc/{pid}/task")):
        assert os.sched_getaffinity(task) == cores
        assert os.geteuid() != 0 or os.getpriority(os.PRIO_PROCESS, task) == os.nice(0)
