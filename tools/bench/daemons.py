"""A daemon of a benchmark's own."""

import contextlib
import os
import select
import signal
import socket
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import brickcache


@contextlib.contextmanager
def new_daemon(
    folder: Path, device: str, decode_bytes: int = 0, **budgets: int
) -> Iterator[brickcache.Daemon]:
    """As `brickcache.open` starts one, with an empty cache folder, and no setting but those given."""
    with tempfile.TemporaryDirectory(dir=folder) as home, tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.environ.update(XDG_CACHE_HOME=home, XDG_CONFIG_HOME=home)
        if decode_bytes:
            Path(home, "brickcache").mkdir()
            Path(home, "brickcache/brickcached.conf").write_text(f"decode-memory = {decode_bytes}\n")
        daemon = brickcache.Daemon(device=device, socket=f"{short}/socket", idle_exit=10, **budgets)
        brickcache.stats(daemon)
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(f"{short}/socket")
            (pid,) = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        process = os.pidfd_open(pid)
        try:
            yield daemon
        finally:
            brickcache.disconnect()
            signal.pidfd_send_signal(process, signal.SIGTERM)
            select.select([process], [], [])
            os.close(process)
