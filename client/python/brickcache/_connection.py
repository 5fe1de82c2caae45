"""This process's connections, and the handles that are open on them. A forked child starts with none."""

import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from . import _native
from ._daemon import Daemon, reach
from ._errors import DisconnectedError, RequestError

_KEPT_HANDLES = 2048
_KEPT_WITHOUT_VOLUME = 256

T = TypeVar("T")


@dataclass(frozen=True)
class Spec:
    path: bytes
    array: bytes
    axes: str
    time: int
    channel: int
    labels: bool
    shape: tuple[int, ...]
    dtype: str
    offset: int
    close_gaps: bool = False

    def open_on(self, client: _native.Client, version: tuple[str, int] = ("", 0)) -> _native.Volume:
        layout = self.shape, self.dtype, self.offset, self.close_gaps
        return client.open(
            self.path, self.array, self.axes, self.time, self.channel, self.labels, *layout, *version
        )


@dataclass(frozen=True)
class Source:
    """One open of a volume, as any process can repeat it."""

    daemon: Daemon
    spec: Spec
    version: tuple[str, int]
    token: str
    name: str

    def checked_lazily(self) -> bool:
        """True if its chunks are too many, or too far away, to be looked at by an open."""
        return self.version[1] > 0


class Connection:
    def __init__(self, daemon: Daemon) -> None:
        self.client, self.daemon = reach(daemon)
        self._handles: OrderedDict[str, tuple[_native.Volume, weakref.ref[Source]]] = OrderedDict()
        self._dropped: deque[str] = deque()
        self._lock = threading.RLock()
        self._gpu: int | None = None

    def gpu_of(self, handle: _native.Volume) -> int:
        """Its ordinal in this process. The first call starts CUDA."""
        if self._gpu is None:
            self._gpu = handle.ordinal()
        return self._gpu

    def keep(self, source: Source, handle: _native.Volume) -> None:
        """Here and not in the volume, since a Dask worker unpickles that anew for each task."""
        token, dropped = source.token, self._dropped
        with self._lock:
            self._handles[token] = handle, weakref.ref(source, lambda _: dropped.append(token))
            self._handles.move_to_end(token)
            if len(self._handles) > _KEPT_HANDLES:
                self._handles.popitem(last=False)
            while len(dropped) > _KEPT_WITHOUT_VOLUME:
                oldest = dropped.popleft()
                if oldest in self._handles and self._handles[oldest][1]() is None:
                    del self._handles[oldest]

    def handle_of(self, source: Source) -> _native.Volume:
        with self._lock:
            known = self._handles.get(source.token)
            if known and known[1]() is not None:
                self._handles.move_to_end(source.token)
                return known[0]
        handle = known[0] if known else source.spec.open_on(self.client, source.version)
        self.keep(source, handle)
        return handle

    def handles_of(self, sources: Sequence[Source]) -> list[_native.Volume]:
        if [source.daemon for source in sources].count(sources[0].daemon) < len(sources):
            raise RequestError("the volumes of a batch must be of one daemon")
        # With few open, their order of use does not matter yet.
        if len(self._handles) < _KEPT_HANDLES // 2:
            try:
                return [self._handles[source.token][0] for source in sources]
            except KeyError:
                pass
        return [*map(self.handle_of, sources)]


_current: dict[Daemon, Connection] = {}
_connecting = threading.RLock()


def _connection_to(daemon: Daemon) -> Connection:
    if connection := _current.get(daemon):
        return connection
    with _connecting:
        if daemon not in _current:
            connection = Connection(daemon)
            _current[daemon] = _current.setdefault(connection.daemon, connection)
        return _current[daemon]


def on_connection(daemon: Daemon, call: Callable[[Connection], T]) -> T:
    """If the daemon has gone, tries once more with a new one. Every call only reads, so that is safe."""
    connection = _connection_to(daemon)
    try:
        return call(connection)
    except DisconnectedError:
        with _connecting:
            for name in [name for name, each in _current.items() if each is connection]:
                del _current[name]
    return call(_connection_to(daemon))


def disconnect() -> None:
    """Lets an idle daemon end while this process lives, once its bricks and GPU arrays are gone too.

    Volumes connect again when they are next read.
    """
    with _connecting:
        _current.clear()


def _leave_all_to_the_parent() -> None:
    global _connecting
    _connecting = threading.RLock()
    _current.clear()


os.register_at_fork(after_in_child=_leave_all_to_the_parent)
