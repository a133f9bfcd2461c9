"""The decorators through which every compiled function (a *kernel*) goes.

Which to use:

| The function                                                        | Decorator        |
| ------------------------------------------------------------------- | ---------------- |
| is called from Python. Start here                                   | `kernel`         |
| ... and makes no array, and counting references shows in a profile  | `lean_kernel`    |
| ... and takes a microsecond, on scratch space that threads share    | `brief_kernel`   |
| ... and is large, with short loops, or other kernels call it too    | `linked_kernel`  |
| is a step of another kernel. Start here                             | `hot_kernel`     |
| ... and takes arrays in a plain `kernel`, or Python needs it fast   | `inline_kernel`  |

`fixed_types` compiles nothing. It goes on top of a kernel that Python calls very often with named tuples.

A kernel passes another all of its arguments, by position.
No kernel checks an index, and a division by zero gives infinity or NaN, as in NumPy.

Numba drops a cached function only when its own file changes, so a kernel would go on running
the old code of one that it calls in another file. Here the cache key also covers every module
of the package that the kernel's module imports, directly or not.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import overload

from streamtree import _compiler

Function = TypeVar("Function", bound=Callable[..., Any])

_CONFIG: Any = numba.config  # its settings are made at import, out of a type checker's sight
_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^(?:from|import) (streamtree[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL."""
    return _compile(function)


def inline_kernel(function: Function) -> Function:
    """A small kernel that is pasted into its callers, which saves counting references to arrays.

    Each caller compiles it anew, so prefer `hot_kernel`. Unlike that, it is compiled for Python too.
    """
    return _compile(function, inline="always")


def lean_kernel(function: Function) -> Function:
    """A kernel that neither allocates nor returns an array, and so counts no references at all."""
    return _compile(function, _compiler.LeanDispatcher, _nrt=False)


def linked_kernel(function: Function) -> Function:
    """A lean kernel whose machine code is made once, for Python and all the kernels that call it.

    Its loops are not vectorised, and so compile sooner. It may use `_lanes`.
    """
    return _compile(function, _compiler.LinkedDispatcher, _nrt=False)


def brief_kernel(function: Function) -> Function:
    """A lean kernel that keeps the GIL: it ends sooner than a hand-over would, and needs no lock."""
    return _compile(function, _compiler.LeanDispatcher, _nrt=False, nogil=False)


def hot_kernel(function: Function) -> Function:
    """A part of a kernel, which LLVM merges into its caller. Called from Python, it runs uncompiled."""
    return chosen_by_types(function, lambda *types: function)


def chosen_by_types(function: Function, choose: _compiler.Choose) -> Function:
    """A hot kernel that is compiled from the function which `choose` gives for its arguments' Numba types."""
    if _compiler.IS_TRIED:
        cast(Any, function)._numba_type_ = _compiler.part_type(choose, inline=True)
    else:
        options: Any = {"forceinline": True, "error_model": "numpy"}
        overload(function, jit_options=options, strict=False)(choose)
    return function


def fixed_types(compiled: Function, declared: Mapping[int, Any] | None = None) -> Function:
    """Call a kernel from Python without Numba's look at the arguments, which costs 5 µs for named tuples.

    Every call must pass the types of the first. Runs with bounds checks enforce that.
    The arguments at the places in `declared` are converted to the Numba types there instead.
    Other kernels cannot call the result, so a kernel that both need is kept under two names.
    """
    if _CONFIG.DISABLE_JIT:
        return compiled
    first_types = None

    def checked_call(*arguments: Any) -> Any:
        nonlocal first_types
        types = tuple((declared or {}).get(at) or numba.typeof(value) for at, value in enumerate(arguments))
        if first_types not in (None, types):
            raise TypeError(f"{compiled.__name__} was called with {first_types}, and now with {types}")
        first_types = types
        entry = cast(Any, compiled).compile(types)
        if not _CONFIG.BOUNDSCHECK:
            call.__setstate__((entry, (), {}, None))  # from now on, no Python frame lies between
        return entry(*arguments)

    call: Any = partial(checked_call)
    return cast(Function, call)


def _compile(function: Function, kind: type | None = None, **options: Any) -> Function:
    """Hand a function to Numba, under a name that changes with any source that it can reach."""
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename))
    usual: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if _compiler.IS_TRIED:
        usual["pipeline_class"] = (
            _compiler.LinkedCompiler if kind is _compiler.LinkedDispatcher else _compiler.Compiler
        )
    compiled: Any = numba.njit(**usual | options)(function)
    if _CONFIG.DISABLE_JIT:
        return function
    is_ours = kind is not None and _compiler.IS_TRIED
    if is_ours:
        compiled.__class__ = kind
    # With no writable folder the kernel still works, and compiles in each process.
    with suppress(RuntimeError):
        if is_ours:
            compiled._cache = _compiler.LeanCache(function)
        else:
            compiled.enable_caching()
        compiled.compile = partial(_compile_despite_damage, compiled)
    return cast(Function, compiled)


def _compile_despite_damage(dispatcher: Any, signature: Any) -> Any:
    """Load or compile a kernel. If its cached files cannot be read, delete them and compile it again.

    Numba does not flush those files to the disk, so a power cut can leave them empty or cut short.
    """
    load_or_compile = partial(type(dispatcher).compile, dispatcher, signature)
    try:
        return load_or_compile()
    except numba.NumbaError:
        raise
    except Exception:  # Unpickling a damaged file can raise nearly anything.
        for path in Path(dispatcher.stats.cache_path).glob(f"*.{dispatcher.py_func.__qualname__}-*.nb[ic]"):
            path.unlink(missing_ok=True)
        return load_or_compile()


@cache
def _fingerprint(source: Path) -> str:
    """A hash of a module and of all the package's modules that it imports, directly or not."""
    reached = {source}
    waiting = [source]
    while waiting:
        found = _imported_files(waiting.pop()) - reached
        reached |= found
        waiting.extend(found)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(reached))).hexdigest()[:12]


@cache
def _imported_files(source: Path) -> frozenset[Path]:
    """The package's files that a module imports at its top level."""
    candidates = []
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        base = _ROOT.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return frozenset(path for path in candidates if path.is_file())


class _CompileNotice(event.Listener):
    """Says once why the first run is slow. Loading from the cache raises no compile event."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("streamtree."):
            self.given = True
            logging.getLogger("streamtree").info("Compiling kernels. Later runs load them from a cache.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
