"""Which daemon to use. The C++ library finds it, or starts it."""

import json
import os
import warnings
from dataclasses import dataclass, replace

from . import _native
from ._programs import program


@dataclass(frozen=True, kw_only=True)
class Daemon:
    """Which daemon to use, and what to give it if it has to be started."""

    device: str | int | None = None
    """"cuda:N" or N as this process counts them, a GPU's UUID, or "host". By default the first GPU, if there is one."""

    gpu_memory: str | int | None = None
    """As "8G" or "25%", or in bytes. By default an eighth of the GPU's free memory, up to 8 GiB."""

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
        socket = socket and os.path.abspath(socket)
        return (
            self
            if (device or None, socket) == (self.device, self.socket)
            else replace(self, device=device or None, socket=socket)
        )


def _compare_budgets(daemon: Daemon, client: _native.Client) -> None:
    for tier, size in (("gpu", daemon.gpu_memory), ("host", daemon.host_memory)):
        if size is None or str(size).endswith("%"):
            continue
        has = json.loads(client.stats())[tier]["budget_bytes"]
        if has != _native.parse_size(str(size)):
            warnings.warn(
                f"{tier}_memory={size!r} is ignored: the daemon is running already, with {has >> 20}M",
                stacklevel=2,
            )


def reach(daemon: Daemon) -> tuple[_native.Client, Daemon]:
    """A new connection, and the daemon as any other process can find it again."""
    options = {
        "idle-exit": daemon.idle_exit,
        "gpu-memory": daemon.gpu_memory,
        "host-memory": daemon.host_memory,
    }
    client = _native.reach(
        os.fsencode(program("brickcached")),
        os.fsencode(daemon.socket or ""),
        str(daemon.device or ""),
        [f"--{name}={value}" for name, value in options.items() if value is not None],
    )
    _compare_budgets(daemon, client)
    return client, replace(daemon, device=client.device())
