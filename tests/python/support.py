"""What the tests of the Python package share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest

import brickcache

EXAMPLES = Path(__file__).parents[2] / "examples"
ON_GPU = os.environ.get("BRICKCACHE_TEST_DEVICE") == "cuda"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU, and BRICKCACHE_TEST_DEVICE=cuda")


def write(path, shape=(40, 50, 70), dtype="u2", seed=0):
    """Every bit of a voxel is random, but for the exponent of a float."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    data = np.frombuffer(random.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
    if dtype.kind == "f":
        data = random.normal(size=shape).astype(dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=data, chunks=tuple(min(20, length) for length in shape))
    return data


def daemon_of(cache):
    return brickcache.Daemon(socket=cache.folder / "socket", idle_exit=1)


def opened(cache, *arguments, **options):
    return brickcache.open(*arguments, **options, daemon=daemon_of(cache))


def padded(data, corner, shape):
    out = np.zeros(shape, data.dtype)
    lo, hi = np.clip(corner, 0, data.shape), np.clip(np.add(corner, shape), 0, data.shape)
    if (lo < hi).all():
        out[tuple(map(slice, lo - corner, hi - corner))] = data[tuple(map(slice, lo, hi))]
    return out


def run(cache, *words, python=sys.executable, **variables):
    environment = {**os.environ, "BRICKCACHE_SOCKET": str(cache.folder / "socket"), **variables}
    command = [python, "-B", *(textwrap.dedent(str(word)) for word in words)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def torch_python():
    """PyTorch is too large to install for everyone who runs the tests."""
    if python := os.environ.get("BRICKCACHE_TEST_TORCH_PYTHON"):
        return python
    pytest.importorskip("torch")
    return sys.executable
