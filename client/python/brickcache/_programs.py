"""The programs that come with the package."""

import os
import signal
import sys
from pathlib import Path


def program(name: str) -> str:
    return str(Path(__file__).parent / "bin" / name)


def _become(name: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(program(name), [name, *sys.argv[1:]])


def brickcache() -> None:
    _become("brickcache")


def brickcached() -> None:
    _become("brickcached")
