"""BLAS on one thread while a solver works.

After each product its own threads keep spinning for a while, and take the cores from the solver's.
"""

import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


class _Limit:
    """It holds for the whole process, so the last of several solvers has to lift it."""

    def __init__(self) -> None:
        self._lock, self._users, self._lifting = threading.Lock(), 0, ExitStack()

    @cached_property
    def _blas(self) -> ThreadpoolController:
        """Found on first use, when NumPy's and SciPy's libraries are both loaded."""
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._lifting.enter_context(self._blas.limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._lifting.close()


_LIMIT = _Limit()


def with_one_blas_thread(steps: Iterator[T]) -> Generator[T, None, Any]:
    """The same steps. Between them, the caller's own setting holds."""
    while True:
        try:
            with _LIMIT.held():
                step = next(steps)
        except StopIteration as end:
            return end.value
        yield step
        # It would keep its arrays alive during the next one.
        del step
