"""Work that holds the GIL, such as importing, compiling, tuning and drawing, in a second process.

A fork starts with all that is loaded, and needs nothing sent to it. It is safe only on Linux, and only in a
process that is ours alone, so a command must allow it. Otherwise the work is done when its result is asked for.
"""

import ctypes
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from pwlnn.errors import PwlnnError

Answer = TypeVar("Answer")

_SET_PARENT_DEATH_SIGNAL = 1
"""PR_SET_PDEATHSIG, of prctl(2): a command that is killed takes its forks with it."""

_children: ContextVar[set[int] | None] = ContextVar("children", default=None)


@contextmanager
def forks_allowed(jobs: int | None) -> Iterator[None]:
    """Within this, `aside` uses further processes, unless `jobs` or the machine allows only one core."""
    wanted = sys.platform == "linux" and (jobs or len(os.sched_getaffinity(0))) != 1
    token = _children.set(set() if wanted else None)
    try:
        with asides_ended():
            yield
    finally:
        _children.reset(token)


@contextmanager
def asides_ended() -> Iterator[None]:
    """However the block is left, no work that began in it goes on."""
    children = _children.get()
    earlier = set(children or ())
    try:
        yield
    finally:
        if children and sys.platform == "linux":
            for child in children - earlier:
                with suppress(OSError):  # Where SIGCHLD is ignored, one that has ended is gone.
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
                children.remove(child)


def forking() -> bool:
    return _children.get() is not None


def aside(job: Callable[[], Answer]) -> Callable[[], Answer]:
    """Start `job`, and return a function that waits for its result. Nothing else that it changes is seen here."""
    children = _children.get()
    if children is None or sys.platform != "linux":
        return cache(job)
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:  # The system allows no further process.
        return cache(job)
    if not child:
        try:
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
            _children.set(set())
            os.close(reading)
            with open(writing, "wb") as pipe:
                pickle.dump(_outcome(job), pipe, pickle.HIGHEST_PROTOCOL)
        finally:
            os._exit(0)
    children.add(child)
    os.close(writing)

    @cache
    def outcome() -> Answer | PwlnnError:
        try:
            with open(reading, "rb") as pipe:
                return pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):  # It crashed. Here the same fault has its traceback.
            pass
        return _outcome(job)

    def result() -> Answer:
        if isinstance(found := outcome(), PwlnnError):
            raise found
        return found

    return result


def _outcome(job: Callable[[], Answer]) -> Answer | PwlnnError:
    try:
        return job()
    except PwlnnError as error:
        return error
