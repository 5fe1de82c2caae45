"""The fuzzer's seeds still reach the code that they are for, and what it once found stays mended."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import daemon
from fuzz.seeds import TARGETS

HERE = Path(__file__).parent


def outcomes(target, paths):
    environment = {**os.environ, "FUZZ_TARGET": target}
    done = subprocess.run(["fuzz", *paths], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return [line.split()[0] for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    subprocess.run([sys.executable, "-B", "-m", "fuzz.seeds", folder], cwd=HERE.parent, check=True)
    return folder


@pytest.mark.parametrize("target", TARGETS)
def test_every_seed_is_accepted(seeds, target):
    paths = sorted((seeds / target).iterdir())
    assert outcomes(target, paths) == ["accepted"] * len(paths)


@pytest.mark.parametrize("path", sorted(HERE.glob("found/*")), ids=lambda path: path.name)
def test_a_finding_has_the_outcome_in_its_name(path):
    target, _, outcome = path.name.split(".")
    assert outcomes(target, [path]) == [outcome]


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer would report libhdf5's crash")
@pytest.mark.parametrize("path", sorted(HERE.glob("libhdf5/*")), ids=lambda path: path.name)
def test_a_file_that_crashes_or_hangs_libhdf5_costs_one_open(tmp_path, path):
    (tmp_path / "good").write_bytes(bytes(range(8)))
    with daemon(tmp_path, "--read-timeout", "5") as cache:
        done = cache.run("info", path)
        assert done.returncode == 1 and path.name in done.stderr
        assert cache.read(tmp_path / "good", "--shape", "2,2,2", "--dtype", "uint8").sum() == 28
