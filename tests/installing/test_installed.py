"""Each way to install gives a brickcache that reads a volume, away from the checkout and with a bare environment.

The two that compile everything again run only if $BRICKCACHE_TEST_PIP is set, after `./run wheel`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
from conftest import needs, noise
from formats.dicom_files import write_series
from scipy.ndimage import map_coordinates

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("brickcached")).parents[1]
DATA = noise((40, 50, 70))
with_pip = pytest.mark.skipif(
    "BRICKCACHE_TEST_PIP" not in os.environ, reason="$BRICKCACHE_TEST_PIP is not set"
)


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def bare(tmp_path):
    """Runs a command beside a volume, as a user who has only the system and `prefix`."""
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", data=DATA, compression="gzip")

    def run(prefix, *command, **variables):
        environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": str(tmp_path), **variables}
        environment["BRICKCACHE_SOCKET"] = str(tmp_path / "socket")
        # Not pipes, which a daemon would hold open.
        with open(tmp_path / "out", "w") as out, open(tmp_path / "errors", "w") as errors:
            done = subprocess.run(
                command, cwd=tmp_path, env=environment, stdout=out, stderr=errors, check=False
            )
        assert done.returncode == 0, (tmp_path / "errors").read_text()
        return (tmp_path / "out").read_text()

    return run


def start(bare, prefix):
    bare(prefix, "brickcached", "--detach", "--idle-exit=5", "--gpu-memory=64M", "--host-memory=64M")


def check_programs(bare, prefix, tmp_path):
    start(bare, prefix)
    bare(prefix, "brickcache", "read", "v.h5", "-o", "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), DATA)
    write_series(tmp_path / "series", DATA[:2])
    assert "DICOM" in bare(prefix, "brickcache", "info", "series")
    assert bare(prefix, "brickcache", "--version") == output("brickcache", "--version")


def check_c_example(bare, prefix, program, **variables):
    assert (
        int(bare(prefix, program, "v.h5", "-3", "20", "50", "30", **variables)) == DATA[:27, 20:, 50:].sum()
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation."""
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(prefix / "share/doc/brickcache/examples", folder / "source")
    output(
        "cmake", "-S", folder / "source", "-B", folder / "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output("cmake", "--build", folder / "b")
    assert str(ROOT) not in (folder / "b/build.ninja").read_text()
    return folder / "b"


def write_bar(folder):
    """Returns its picture from the front, where 512 pixels span the diagonal of 70."""
    bar = np.zeros((20, 30, 60), "i2")
    bar[8:12, 5:12, 33:55] = 100
    np.save(folder / "bar.npy", bar)
    y, x = np.meshgrid(
        *((np.arange(512) - 255.5) * 70 / 512 + side / 2 - 0.5 for side in (30, 60)), indexing="ij"
    )
    return map_coordinates(bar.max(0) * 2.55, [y, x], order=1)


def shades_in(text):
    return np.array(text.split()[4:], int).reshape(512, 512)


@pytest.mark.parametrize("api", ["opengl", "vulkan"])
def test_the_graphics_examples_draw_with_no_display(bare, prefix, examples, tmp_path, api):
    expected = write_bar(tmp_path)
    start(bare, prefix)
    picture = shades_in(bare(prefix, examples / f"draw_with_{api}", "bar.npy", "0", "100"))
    np.testing.assert_allclose(picture, expected, atol=2)


@needs("xvfb-run", "xdotool")
def test_the_opengl_example_is_turned_with_the_mouse(bare, prefix, examples, tmp_path):
    front = write_bar(tmp_path)
    start(bare, prefix)
    drag = (
        "mousemove --window %1 100 100 sleep 1 mousedown 1 sleep 1 mousemove_relative 157 0 sleep 1 mouseup 1"
    )
    script = f'timeout 60 "$0" bar.npy 0 100 --window & timeout 30 xdotool search --sync --onlyvisible --name ^brickcache$ {drag}; xdotool key Escape; wait $!'
    picture = shades_in(bare(prefix, "xvfb-run", "-a", "sh", "-c", script, examples / "draw_with_opengl"))
    assert 0 < (picture > 127).any(0).sum() < (front > 127).any(0).sum() / 2


def test_the_core_libraries_link_no_graphics(prefix):
    (library,) = prefix.glob("lib*/**/libbrickcache++.so")
    linked = output("ldd", library, library.with_name("libbrickcache.so"), prefix / "bin/brickcache")
    assert "GL" not in linked
    assert "vulkan" not in linked


def test_a_cmake_project_builds_the_examples_against_the_installed_tree(bare, prefix, examples, tmp_path):
    check_programs(bare, prefix, tmp_path)
    check_c_example(bare, prefix, examples / "sum_region")
    if json.loads(bare(prefix, "brickcache", "stats", "--json"))["backend"] == "cuda":
        picture = np.array(bare(prefix, examples / "project_volume", "v.h5").split()[4:], int).reshape(
            512, 512
        )
        rows, columns = ((np.arange(count) + 0.5) * 70 // 512 for count in (365, 512))
        np.testing.assert_array_equal(
            picture[:365], DATA.max(0)[np.ix_(rows.astype(int), columns.astype(int))]
        )


def test_pkg_config_serves_c_and_cpp(bare, prefix, tmp_path):
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    (tmp_path / "shape.cpp").write_text("""
        #include <brickcache/client/resample.h>
        #include <brickcache/client/view.h>
        #include <cstdio>
        int main() {
          std::printf("%ld", brickcache::Client().open({"v.h5"}).info().levels[0].shape.y);
        }""")
    for library, compiler in {
        "brickcache": ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", ROOT / "examples/sum_region.c"],
        "brickcache++": ["c++", "-std=c++20", "shape.cpp"],
    }.items():
        flags = bare(prefix, "pkg-config", "--cflags", "--libs", library, PKG_CONFIG_PATH=folder).split()
        bare(prefix, *compiler, *flags, "-o", f"with-{library}")
    start(bare, prefix)
    check_c_example(bare, prefix, "./with-brickcache", LD_LIBRARY_PATH=folder.parent)
    assert bare(prefix, "./with-brickcache++", LD_LIBRARY_PATH=folder.parent) == "50"
    exported = output("nm", "-Dj", "--defined-only", folder.parent / "libbrickcache.so").split()
    assert all(name.lower().startswith("brickcache_") for name in exported)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("brickcache re", "read render"),
        ("brickcache read v.h5 --reg", "--region"),
        ("brickcache preload v.h5 --to ", "gpu host"),
        ("brickcache read ", ""),
        ("brickcached --gpu", "--gpu-memory"),
        ("brickcached --device h", "host"),
    ],
)
def test_bash_completes(bare, prefix, line, expected):
    words = line.split(" ")
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _brickcache "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}" """
    completion = prefix / "share/bash-completion/completions" / words[0]
    assert bare(prefix, "bash", "-c", script, "bash", completion, *words).strip() == expected


@needs("dpkg-shlibdeps", "file")
def test_the_debian_package(bare, tmp_path):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    assert "libhdf5" in output("dpkg-deb", "--field", package, "Depends")
    output("dpkg-deb", "-x", package, tmp_path / "root")
    assert (tmp_path / "root/usr/lib/systemd/user/brickcached.socket").exists()
    check_programs(bare, tmp_path / "root/usr", tmp_path)


@with_pip
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip(bare, tmp_path, origin):
    venv = tmp_path / "venv"
    output(sys.executable, "-m", "venv", venv)
    wheel = max(BUILD.glob("dist/*.whl"), key=os.path.getmtime)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    output(venv / "bin/pip", "install", wheel if origin == "wheel" else f"git+file://{ROOT}", env=environment)
    script = (
        "import brickcache as b, numpy; numpy.save('out', b.open('v.h5', daemon=b.Daemon(idle_exit=1))[::-1])"
    )
    bare(venv, "python", "-c", script)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), DATA[::-1])
    assert "uint16" in bare(venv, "brickcache", "info", "v.h5")
    (entry_points,) = venv.glob("lib/*/site-packages/brickcache-*.dist-info/entry_points.txt")
    assert "brickcache:napari.yaml" in entry_points.read_text()
    assert (entry_points.parents[1] / "brickcache/napari.yaml").exists()
    write_series(tmp_path / "series", DATA[:2], syntax=pydicom.uid.JPEG2000Lossless)
    bare(venv, "brickcache", "read", "series", "-o", "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), DATA[:2])
    if origin == "wheel" and (BUILD / "hdf5").exists():
        with h5py.File(tmp_path / "latest.h5", "w", libver="latest") as file:
            file.create_dataset("v", data=DATA, compression="gzip")
        bare(venv, "brickcache", "read", "latest.h5", "-o", "out.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), DATA)
    if origin == "wheel":
        (daemon,) = venv.glob("lib/*/site-packages/brickcache/bin/brickcached")
        found = [
            line.split()[0]
            for line in output("ldd", daemon).splitlines()
            if "=>" in line and str(venv) not in line
        ]
        system = (
            "libc.",
            "libm.",
            "libgcc_s.",
            "libstdc++.",
            "libz.",
            "libresolv.",
            "libpthread.",
            "libdl.",
            "librt.",
        )
        assert [name for name in found if not name.startswith(system)] == []
