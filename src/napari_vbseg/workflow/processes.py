"""A batch's small images, one to a core. Threads within such an image leave most cores idle."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType

import cloudpickle

from ..backend import most_threads, use_one_thread
from ..core.memory import affordable_pixels
from ..core.steps import Step, outcome
from .inputs import Input
from .ledger import Row
from .runner import Batch, Outcome

# A process takes about as long to start as two small images take to solve.
INPUTS_PER_PROCESS = 6
# The largest image that is given to a process, and its peak memory there, libraries included.
SMALL_PIXELS, BYTES_PER_PIXEL = 1_500_000, 800

Finished = tuple[list[str], tuple[list[Row], bool]]


def _exit_with(lifeline: Connection) -> None:
    """A worker would otherwise wait for ever once its parent is killed, or gives up on it."""
    wait([lifeline])
    os._exit(1)


def _start_worker(lifeline: Connection) -> None:
    threading.Thread(target=_exit_with, args=[lifeline], daemon=True).start()
    use_one_thread()
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # On Ctrl+C the images in hand are finished. A second one closes the lifeline.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A process inherits this, so Ctrl+C cannot break into its imports. Windows lacks it."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@contextmanager
def _main_hidden() -> Iterator[None]:
    """A new process runs its parent's script again, which might open a second viewer."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _is_small(source: Input) -> bool:
    # Whatever is wrong with a file is reported when it is processed.
    with suppress(Exception):
        return source.image is not None and source.image.read(False).data.size <= SMALL_PIXELS
    return False


def _process(task: bytes) -> Finished:
    batch, stem, source = pickle.loads(task)
    notices: list[str] = []
    result = outcome(batch.process(stem, source), lambda step: notices.append(step.notice))
    return list(filter(None, notices)), result


def _awaited(future: Future[Finished], here: Outcome) -> Outcome:
    yield Step("Working", 0.0)
    try:
        notices, result = future.result()
    except BrokenExecutor:
        # A process was killed, most likely for want of memory.
        return (yield from here)
    yield from (Step("Writing", 1.0, notice=notice) for notice in notices)
    return result


@contextmanager
def spread_over_cores(
    batch: Batch, inputs: Mapping[str, Input], device: str
) -> Iterator[dict[str, Outcome]]:
    """`Batch.process` for each input. The small ones are worked ahead, in other processes."""
    work = {stem: batch.process(stem, source) for stem, source in inputs.items()}
    # Each process would hold a part of a GPU's memory, and none would know what is free.
    is_long = len(inputs) >= 2 * INPUTS_PER_PROCESS and device != "cuda"
    small = [stem for stem, source in inputs.items() if is_long and _is_small(source)]
    room = int(affordable_pixels(BYTES_PER_PIXEL) // SMALL_PIXELS)
    count = min(most_threads(), len(small) // INPUTS_PER_PROCESS, room)
    if count < 2:
        yield work
        return
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (lifeline,))
    try:
        for stem in small:
            task = cloudpickle.dumps((batch, stem, inputs[stem]))
            with _ctrl_c_deferred(), _main_hidden():
                work[stem] = _awaited(pool.submit(_process, task), work[stem])
        yield work
    finally:
        with lifeline, held:
            pool.shutdown(cancel_futures=True)
