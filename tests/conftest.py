"""A real daemon and the real command, from the PATH. $BRICKCACHE_TEST_DEVICE chooses the back end."""

import contextlib
import copy
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest


def noise(shape, dtype="u2", seed=0):
    """Never zero, and different from voxel to voxel."""
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def eventually(condition):
    """Its first result that is true, within a minute."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {' '.join(missing)}")


def plain_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "no_proxy": "*"
    }


def can_unshare(*options):
    allowed = subprocess.run(["unshare", *options, "true"], capture_output=True, check=False).returncode == 0
    return pytest.mark.skipif(not allowed, reason="namespaces are not allowed here")


class Cache:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.prefix, self.environment = [], plain_environment()

    def called_from(self, *prefix, **variables):
        """The same daemon, for commands that have these variables or are started by this prefix."""
        other = copy.copy(self)
        other.prefix, other.environment = list(prefix), self.environment | variables
        return other

    def run(self, *words):
        command = [*self.prefix, "brickcache", *map(str, words), "--socket", str(self.folder / "socket")]
        return subprocess.run(
            command,
            env=self.environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=100,
            check=False,
        )

    def output(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def read(self, *words):
        self.output("read", *words, "-o", self.folder / "out.npy")
        return np.load(self.folder / "out.npy")

    def check(self, expected, *words):
        got = self.read(*words)
        expected = np.asarray(expected)
        assert (got.shape, got.dtype.name) == (expected.shape, expected.dtype.name)
        assert got.tobytes() == expected.astype(got.dtype).tobytes()

    def info(self, *words):
        return json.loads(self.output("info", "--json", *words))

    def stats(self):
        return json.loads(self.output("stats", "--json"))

    def refusal(self, *words):
        (self.folder / "refused.npy").unlink(missing_ok=True)
        done = self.run("read", *words, "-o", self.folder / "refused.npy")
        assert done.returncode in (1, 2) and not (self.folder / "refused.npy").exists()
        assert "crashed" not in done.stderr and "exited" not in done.stderr
        return done.stderr

    def picture(self, *words):
        self.output("render", *words, "--size", "96x96", "-o", self.folder / "out.png")
        return pytest.importorskip("imagecodecs").imread(self.folder / "out.png")[..., :3].astype(int)

    def log(self):
        return (self.folder / "log").read_text()

    def bytes_read_by_each_reader(self):
        readers = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        return [int(Path(f"/proc/{pid}/io").read_text().split()[1]) for pid in readers]

    def bytes_read(self):
        """By all readers, less what each reads to start, which is ten times as much under a sanitizer."""
        counts = self.bytes_read_by_each_reader()
        with tempfile.TemporaryDirectory() as folder, daemon(Path(folder)) as idle:
            to_start = min(idle.bytes_read_by_each_reader())
        return sum(count - to_start for count in counts)


@contextlib.contextmanager
def daemon(folder, *options, device=None, gpu_memory="64M", host_memory="256M", **variables):
    command = ["brickcached", "--device", device or os.environ.get("BRICKCACHE_TEST_DEVICE", "host")]
    command += [
        "--gpu-memory",
        gpu_memory,
        "--host-memory",
        host_memory,
        "--config",
        os.devnull,
    ]
    command += ["--socket", folder / "socket", "--cache-dir", folder / "cache", *options]
    command += [] if "--brick" in options else ["--brick", "32"]
    environment = {**plain_environment(), "HDF5_PLUGIN_PATH": str(folder), **variables}
    with open(folder / "log", "w") as log, subprocess.Popen(command, stderr=log, env=environment) as process:
        cache = Cache(folder, process)
        try:
            while "ready at" not in cache.log():
                assert process.poll() is None, cache.log()
                time.sleep(0.01)
            yield cache
            assert process.poll() is None, cache.log()
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("daemon")) as running:
        yield running
