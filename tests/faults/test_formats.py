"""Each format while its Nth read or open fails: the voxels are right, or there is an error. Never fill."""

import ctypes
import itertools
import mmap
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import daemon
from fuzz.seeds import FORMATS

CALLS = {"file_read": 1, "descriptor": 7}
# Which of each format's seeds: those that are made of the most parts.
SAMPLES = {
    "nrrd": [3, 7, 10],
    "nifti": [1, 2],
    "tiff": [7, 9, 11],
    "zarr": [0, 4, 7],
    "hdf5": [6, 8],
    "bdv": [0],
}
SAMPLES |= {
    "metaimage": [3],
    "vti": [4],
    "png": [0],
    "dicom": [0, 4],
    "n5": [4],
    "precomputed": [0, 1],
    "zip": [1],
}


class Switch(ctypes.Structure):
    """The start of FaultSwitch, in fault_switch.h."""

    _fields_ = [
        ("call", ctypes.c_uint8),
        ("countdown", ctypes.c_int64),
        ("lasting", ctypes.c_bool),
        ("failures", ctypes.c_int64),
    ]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / "faults").write_bytes(bytes(4096))
    library = Path(shutil.which("brickcached")).parents[1] / "stand-ins/libfaults.so"
    variables = {"LD_PRELOAD": str(library), "BRICKCACHE_TEST_FAULTS": str(folder / "faults")}
    with open(folder / "faults", "r+b") as file, daemon(folder, **variables) as cache:
        cache.switch = Switch.from_buffer(mmap.mmap(file.fileno(), 0))
        yield cache


def sample(kind, index):
    """Writes it into the working folder, and returns the path to open."""
    writer = FORMATS[kind]()
    for _ in itertools.islice(writer, index):
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return next(writer)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("kind", "index"), [(kind, index) for kind in SAMPLES for index in SAMPLES[kind]])
def test_a_failed_call_is_an_error_and_is_not_remembered(faulty, tmp_path, monkeypatch, kind, index, call):
    (tmp_path / "original").mkdir()
    monkeypatch.chdir(tmp_path / "original")
    name = sample(kind, index)
    expected = faulty.read(name)
    switch, refusals = faulty.switch, 0
    for passes in itertools.count():
        path = shutil.copytree(tmp_path / "original", tmp_path / str(passes)) / name
        switch.countdown, switch.failures, switch.call = passes, 0, CALLS[call]
        done = faulty.run("read", path, "-o", tmp_path / "out.npy")
        switch.call = 0
        if done.returncode == 0:
            np.testing.assert_array_equal(
                np.load(tmp_path / "out.npy"), expected, f"after {passes}", strict=True
            )
        else:
            refusals += 1
            faulty.check(expected, path)
        if switch.failures == 0:
            break
    assert refusals > 0
