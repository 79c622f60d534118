"""How the functions inside a kernel are compiled: as far as LLVM's code, and no further.

numba optimises each function together with all that it calls, and makes machine code of them. A step five calls
deep would go through that five times, though only the kernel's copy ever runs.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _Library(JITCodeLibrary):
    """Code that is only ever linked into a caller's."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Compiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _Library(self.state.targetctx.codegen(), "inner")


# They count no references, which would cost an atomic step each. So none may allocate or return an array.
CALLED = {"pipeline_class": _Compiler, "error_model": "numpy", "_nrt": False}
INLINED = CALLED | {"forceinline": True}


class Kernel(CPUDispatcher):
    """A function that Python can call. To other kernels it is inner code, so it gets no way in that nobody uses."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        inner = options | {"no_cpython_wrapper": True}
        self._inner = CPUDispatcher(function, targetoptions=inner, pipeline_class=_Compiler)
        super().__init__(function, targetoptions=options)

    @property
    def _numba_type_(self) -> Any:
        return self._inner._numba_type_
