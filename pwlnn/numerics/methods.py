"""Methods of named tuples that kernels can call, so that one kernel serves every class that has them."""

from inspect import signature
from typing import Any

from numba import types
from numba.extending import overload_method

from pwlnn.numerics.compiled import Function, source_stamp
from pwlnn.numerics.inner_code import INLINED

_known: set[str] = set()


def compiled_method(method: Function) -> Function:
    """Marks a method that becomes part of each kernel that calls it. It may not allocate or return an array.

    All such methods of one name take the same arguments, since numba asks only the first overload of a name.
    """
    source_stamp(method.__module__)
    if (name := method.__name__) not in _known:
        _known.add(name)

        def own(self: Any, *_: Any) -> Any:
            return getattr(self.instance_class, name)

        own.__signature__ = signature(method)  # type: ignore[attr-defined]
        overload_method(types.BaseNamedTuple, name, jit_options=INLINED, strict=False)(own)
    return method
