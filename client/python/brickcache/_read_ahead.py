"""Keeps several batches of patches on their way, so that the daemon, the GPU and the caller all work at once."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from ._arguments import triples
from ._errors import RequestError

T = TypeVar("T")


def batches_of(
    read: Callable[[Any, Any], T], corners: Iterable[ArrayLike], shape: Any, ahead: int
) -> Iterator[T]:
    # A copy, since the caller may fill the same array again.
    return read_ahead(lambda at: read(at, shape), (triples(at, "corners").copy() for at in corners), ahead)


def read_ahead(read: Callable[[Any], T], items: Iterable[Any], ahead: int) -> Iterator[T]:
    """The threads are daemons, unlike an executor's, so that a slow read holds up neither Ctrl-C nor the exit."""
    if not 1 <= ahead <= 64:
        raise RequestError(f"ahead must be from 1 to 64, not {ahead}")
    jobs: queue.SimpleQueue[tuple[Any, Future[T]] | None] = queue.SimpleQueue()
    pending: deque[Future[T]] = deque()

    def carry_out(at: Any, result: Future[T]) -> None:
        try:
            result.set_result(read(at))
        except BaseException as error:  # noqa: BLE001  (The caller gets it in its turn.)
            result.set_exception(error)

    def work() -> None:
        while job := jobs.get():
            carry_out(*job)
            del job  # Or an idle thread would keep its last batch's memory.

    for _ in range(ahead):
        threading.Thread(target=work, name="brickcache", daemon=True).start()
    try:
        for item in items:
            pending.append(Future())
            jobs.put((item, pending[-1]))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for _ in range(ahead):
            jobs.put(None)
