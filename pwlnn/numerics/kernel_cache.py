"""numba's files of compiled code, as a mere saving of time: one that is damaged or cannot be written is no error."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _Checked(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first load all of its compiler, which kept code does not need."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _Checked:
    """Each entry has a checksum, since damaged machine code would crash or compute nonsense.

    It also has its key: two processes that compile at once may write different entries under one name.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: Any) -> Any:
        try:
            if entry := self._files.load(key):
                own_key, code = pickle.loads(zlib.decompress(entry))
                return code if own_key == key else None
        except Exception:  # Unpickling raises errors of every type.
            self.flush()
        return None

    def save(self, key: Any, code: Any) -> None:
        with suppress(Exception):  # The disk is full, and so a damaged index may still be there.
            self._files.save(key, zlib.compress(dumps((key, code)), level=0))

    def flush(self) -> None:
        with suppress(OSError):
            self._files.flush()
