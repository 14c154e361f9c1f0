"""Audio from a pipe as it arrives, and Ctrl-C as a request to stop."""

import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from simulagents.audio import NO_SAMPLES, Samples

_MOST_BLOCKS = 1000  # about a minute; beyond that the sender has to wait
_POLL_SECONDS = 0.1


def arriving_audio(pipe: Iterator[Samples]) -> Iterator[Samples]:
    """Each item is all that has come since the last. It is empty now and then, so that the caller can stop."""
    blocks: queue.Queue[Samples | Exception | None] = queue.Queue(_MOST_BLOCKS)

    def read() -> None:
        try:
            for block in pipe:
                blocks.put(block)
            blocks.put(None)
        except Exception as error:
            blocks.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            items = [blocks.get(timeout=_POLL_SECONDS), *(blocks.get() for _ in range(blocks.qsize()))]
        except queue.Empty:
            items = [NO_SAMPLES]
        yield np.concatenate([NO_SAMPLES, *(item for item in items if isinstance(item, np.ndarray))])
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return


@contextmanager
def stop_on_ctrl_c() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that no step is broken off halfway. A second one interrupts as usual."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, handle)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)
