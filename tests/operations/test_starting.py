"""The configuration file, and starting under systemd."""

import configparser
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import eventually, needs

UNITS = Path(__file__).parents[2] / "packaging/systemd"
CLEAN = "device = host\ngpu-memory = 24M\nbrick = 16\nsocket = ../../é s\nhttp-paths = false\n"


def environment(home):
    return {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_RUNTIME_DIR": str(home)}


def configure(home, content):
    (home / ".config/brickcache").mkdir(parents=True)
    (home / ".config/brickcache/brickcached.conf").write_bytes(content)


def stats(home, *options):
    command = ["brickcache", "stats", "--json", *options]
    done = subprocess.run(command, env=environment(home), capture_output=True, check=False)
    return done.returncode == 0 and json.loads(done.stdout)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" = ", "\xa0=\xa0").replace("host", "Host\xa0").encode(),
        "# mine\n\n; too\n\tDevice=host # no GPU\nGPU_Memory = '24 MiB' ; small\nBRICK\t16\nsocket: ~/é s".encode(),
        '--device host\n--gpu-memory=24M\n--brick 16\n--socket "~/é s"\n--http-paths\n'.encode(),
    ],
)
def test_a_configuration_reads_the_same_however_it_was_saved(tmp_path, content):
    configure(tmp_path, content + b"\nghost = 2\n")
    with subprocess.Popen(["brickcached", "--ghost", "0"], env=environment(tmp_path), cwd="/") as daemon:
        try:
            got = eventually(lambda: daemon.poll() or stats(tmp_path, "--socket", tmp_path / "é s"))
        finally:
            daemon.terminate()
    assert (got["gpu"]["budget_bytes"], got["brick"], got["ghost"]) == (24 << 20, 16, 0)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\ngpu-memroy = 1G", ["line 2", "gpu-memroy"]),
        (b"brick = 16\r\nBrick = 32", ["line 2", "line 1"]),
        (b"brick = 8", ["line 1", "--brick", "16"]),
        (b"gpu-memory = 1,5G", ["line 1", "1,5G"]),
        (b"http-paths = perhaps", ["line 1", "perhaps"]),
        (b"cache-dir =", ["no value"]),
        (b"http-paths = # true", ["no value"]),
        (b"cache-dir = $HOME/x", ["not expanded"]),
        (b'cache-dir = "/x', ["quote"]),
        (b"[gpu0]", ["no sections"]),
        (CLEAN.encode("utf-16"), ["UTF-8"]),
        pytest.param(b"#" * 70_000, ["64.0 KiB"], id="long"),
    ],
)
def test_a_wrong_configuration_is_a_wrong_call(tmp_path, content, words):
    configure(tmp_path, content)
    done = subprocess.run(
        ["brickcached"], env=environment(tmp_path), capture_output=True, text=True, timeout=20, check=False
    )
    assert done.returncode == 2
    assert all(word in done.stderr for word in ["brickcached.conf", *words]), done.stderr


def test_a_named_configuration_must_exist(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        done = subprocess.run(["brickcached", "--config", path], capture_output=True, timeout=20, check=False)
        assert done.returncode == 2 and b"cannot read it" in done.stderr


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS.iterdir():
        text = unit.read_text().replace("ExecStart=brickcached", f"ExecStart={shutil.which('brickcached')}")
        (tmp_path / unit.name).write_text(text)
    command = ["systemd-analyze", "--user", "verify", *tmp_path.iterdir()]
    done = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True, check=True)
    assert "brickcached" not in done.stderr


@needs("systemd-socket-activate")
def test_the_first_client_starts_it_at_the_units_socket_and_it_says_when_it_is_ready(tmp_path):
    unit = configparser.RawConfigParser()
    unit.read(UNITS / "brickcached.socket")
    path = Path(unit["Socket"]["ListenStream"].replace("%t", str(tmp_path)))
    path.parent.mkdir(0o700)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(30)
        command = ["systemd-socket-activate", "-l", path, "-E", f"NOTIFY_SOCKET={tmp_path}/notify"]
        command += [shutil.which("brickcached"), "--device", "host", "--gpu-memory", "16M"]
        with subprocess.Popen(command, env=environment(tmp_path)) as daemon:
            try:
                assert eventually(lambda: stats(tmp_path))["clients"] == 1
                assert manager.recv(100) == b"READY=1"
            finally:
                daemon.terminate()
            assert manager.recv(100) == b"STOPPING=1"
    assert daemon.returncode == 0 and path.is_socket()
