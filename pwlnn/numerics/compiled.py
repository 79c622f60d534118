"""How kernels are compiled and kept, and how a user hears of the wait.

numba keeps compiled code beside the source or, where that is read-only, in the user's cache folder.
It is imported on first use: commands with no kernel should not wait for it.
"""

import hashlib
import mmap
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILING = "Compiling numerical kernels, for up to half a minute. They are kept, so later runs are quick."
NOT_KEPT = (
    "Compiling numerical kernels, for up to half a minute. There is no writable folder to keep them in: "
    "set NUMBA_CACHE_DIR to one, and later runs are quick."
)

# Without `nnan` and `ninf`, which would compile the divergence checks away.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

_stamps: dict[str, str] = {}
_waiting: dict[Callable[[str], None], mmap.mmap] = {}
"""Who is to hear of compiling, and a flag that they have, which forks share."""
_not_kept: list[str] = []


def kernel(function: Function) -> Function:
    """Compile a hot loop. Sums may be reordered, so that they vectorise."""
    return _compiled(function, fastmath=_FAST_MATH)


def leaf_kernel(function: Function) -> Function:
    """A `kernel` that becomes part of those that call it at every sample. It may not allocate."""
    return _compiled(function, fastmath=_FAST_MATH, _nrt=False, forceinline=True)


def exact_kernel(function: Function) -> Function:
    """Compile a function whose arithmetic must happen in the order written."""
    return _compiled(function, fastmath=False)


def source_stamp(module: str) -> str:
    """A digest of a module with compiled code, and of the others of that kind that it imports from.

    A module whose code is compiled only into other modules' kernels calls this itself, to be counted.
    """
    if module not in _stamps:
        names = vars(sys.modules[module])
        used = {getattr(value, "__module__", None) for value in names.values() if callable(value)}
        others = "".join(_stamps[name] for name in sorted(_stamps.keys() & used))
        _stamps[module] = hashlib.sha256(Path(names["__file__"]).read_bytes() + others.encode()).hexdigest()[
            :8
        ]
    return _stamps[module]


@contextmanager
def announcing_compilation(progress: Callable[[str], None]) -> Iterator[None]:
    """Say once why the job is slow, if numba compiles. Loading a kept kernel is no such event."""
    inner = progress in _waiting
    _waiting.setdefault(progress, mmap.mmap(-1, 1))
    try:
        yield
    finally:
        if not inner:
            _waiting.pop(progress, None)


def compilation_announced() -> bool:
    return any(told[0] for told in _waiting.values())


def _compiled(function: Function, **options: Any) -> Function:
    from pwlnn.numerics.inner_code import Kernel
    from pwlnn.numerics.kernel_cache import KernelCache

    _listen()
    # numba names its files after the function, and sees no change in other files. After an upgrade or an edit
    # it would load a kernel with the old code of whatever that calls.
    function.__qualname__ += f"_{source_stamp(function.__module__)}"
    compiled: Any = Kernel(function, **options)
    try:
        compiled._cache = KernelCache(function)
    except RuntimeError:  # No folder is writable.
        _not_kept.append(function.__name__)
    return compiled


@cache
def _listen() -> None:
    from numba.core import event

    class Announcer(event.Listener):
        def on_start(self, _: object) -> None:
            for progress, told in list(_waiting.items()):
                if not told[0]:
                    told[0] = True
                    progress(NOT_KEPT if _not_kept else COMPILING)

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Announcer())
