"""Finds the daemon of a GPU, or starts it.

The first daemon takes the default socket, where the `brickcache` command looks. One for another GPU takes a socket
beside it that is named after the GPU's UUID, since ordinals differ from process to process.
"""

import contextlib
import fcntl
import functools
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from . import _native
from ._errors import DeviceError, DisconnectedError, error_of
from ._programs import program

_START_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Daemon:
    """Which daemon to use, and what to give it if it has to be started."""

    device: str | int | None = None
    """"cuda:N" or N as this process counts them, a GPU's UUID, or "host". By default the first GPU, if there is one."""

    gpu_memory: str | int | None = None
    """As "8G", or in bytes. By default an eighth of the GPU's free memory, up to 8 GiB."""

    host_memory: str | int | None = None
    """By default an eighth of the available memory, up to 16 GiB."""

    idle_exit: int = 300
    """A daemon that was started ends after this many seconds without a client. With 0, never."""

    socket: str | os.PathLike[str] | None = None
    """By default $BRICKCACHE_SOCKET, else the GPU's own."""

    def _settled(self) -> "Daemon":
        """Free of this process's environment and working folder, and hashable."""
        socket = self.socket or os.environ.get("BRICKCACHE_SOCKET")
        device = f"cuda:{self.device}" if hasattr(self.device, "__index__") else str(self.device or "")
        device = "host" if device == "cpu" else device
        return replace(self, device=device or None, socket=socket and os.path.abspath(socket))


def _run_daemon(device: str | int | None, words: list[str], output: IO[bytes]) -> tuple[int, bytes]:
    """Its status and its output. There is no pipe, which a child that another thread forks would hold open."""
    environment = dict(os.environ)
    if str(device).startswith("GPU-"):
        environment["CUDA_VISIBLE_DEVICES"], device = str(device), "cuda"
    command = [program("brickcached"), *words, *([f"--device={device}"] if device else [])]
    actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, output.fileno(), stream) for stream in (1, 2)]
    actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
    pid = os.posix_spawn(command[0], command, environment, file_actions=actions, setsigmask=())
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status, os.pread(output.fileno(), 1 << 16, 0).strip()


@functools.cache
def _identify(device: str | None, _visible_devices: str | None) -> str:
    """In another process, so that this one stays free of CUDA and can still fork."""
    if device is not None and re.fullmatch(r"host|GPU-[0-9a-f-]{36}", device):
        return device
    with tempfile.TemporaryFile() as output:
        status, text = _run_daemon(device, ["--print-device"], output)
    if status != 0:
        raise error_of("bad_request" if status == 2 else "device", text.rpartition(b" error: ")[2])
    return text.decode().split()[-1]


def _device_of(daemon: Daemon) -> str:
    return _identify(daemon.device and str(daemon.device) or None, os.environ.get("CUDA_VISIBLE_DEVICES"))


def _answering(socket: str) -> _native.Client | None:
    """None if no daemon is there. One that is there and says nothing is an error."""
    return _native.connect(os.fsencode(socket))


def _find(daemon: Daemon) -> tuple[_native.Client | None, str]:
    """The daemon if it is running, and its socket."""
    if daemon.socket:
        socket = os.fspath(daemon.socket)
        client = _answering(socket)
        if client and daemon.device and client.device() != _device_of(daemon):
            raise DeviceError(f"the daemon at {socket} is on {client.device()}, not on {daemon.device}")
        return client, socket
    wanted = _device_of(daemon)
    default = os.fsdecode(_native.default_socket())
    own = f"{default}-{wanted[:12]}"
    first = _answering(default)
    if first and (first.device() == wanted or (not daemon.device and "host" in (wanted, first.device()))):
        return first, default
    second = _answering(own)
    return second, own if first or second else default


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


@contextlib.contextmanager
def _try_lock(path: str) -> Iterator[bool]:
    with open(path, "ab", opener=_open_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A child that another thread forks would keep it otherwise.


def _start(daemon: Daemon, socket: str) -> None:
    """Returns when it is ready, or at once if another is still starting or ending there."""
    with _try_lock(f"{socket}.lock") as vacant:
        if not vacant:
            return
    words = [
        f"--socket={socket}",
        "--detach",
        "--modest",
        "--follow-clients",
        f"--idle-exit={daemon.idle_exit}",
    ]
    budgets = {"gpu-memory": daemon.gpu_memory, "host-memory": daemon.host_memory}
    words += [f"--{name}={size}" for name, size in budgets.items() if size is not None]
    if socket != os.fsdecode(_native.default_socket()):
        words.append("--http=none")  # The configuration file's port is the first daemon's.
    with contextlib.suppress(FileNotFoundError):
        os.replace(f"{socket}.log", f"{socket}.log.old")
    with open(f"{socket}.log", "w+b", opener=_open_private) as log:
        status, text = _run_daemon(daemon.device, words, log)
    if status != 0:
        raise error_of(
            "bad_request" if status == 2 else "disconnected", b"the daemon did not start:\n" + text
        )


def _compare_budgets(daemon: Daemon, client: _native.Client) -> None:
    for tier, size in (("gpu", daemon.gpu_memory), ("host", daemon.host_memory)):
        if size is None:
            continue
        has = json.loads(client.stats())[tier]["budget_bytes"]
        if has != _native.parse_size(str(size)):
            warnings.warn(
                f"{tier}_memory={size!r} is ignored: the daemon is running already, with {has >> 20}M",
                stacklevel=2,
            )


def reach(daemon: Daemon) -> tuple[_native.Client, Daemon]:
    """A new connection, and the daemon as any other process can find it again."""
    deadline = time.monotonic() + _START_SECONDS
    client, socket = _find(daemon)
    while client is None:
        if time.monotonic() > deadline:
            raise DisconnectedError(
                f"the daemon at {socket} has been starting or ending for too long: see {socket}.log"
            )
        _native.prepare_socket_folder(os.fsencode(socket))
        if not os.path.isdir(os.path.dirname(socket)):
            raise DisconnectedError(f"the folder of the socket {socket} is missing")
        # One lock for all GPUs, since any of them may take the default socket.
        with _try_lock(f"{daemon.socket or os.fsdecode(_native.default_socket())}.start") as our_turn:
            client, socket = _find(daemon)
            if our_turn and client is None:
                _start(daemon, socket)
                client, socket = _find(daemon)
        if client is None:
            time.sleep(0.02)
    _compare_budgets(daemon, client)
    return client, replace(daemon, device=client.device())
