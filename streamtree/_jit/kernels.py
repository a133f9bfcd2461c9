"""The decorators through which every compiled function (a *kernel*) goes.

A kernel that Python calls takes `kernel`, and a helper that only other kernels call takes `hot_kernel`.
The other decorators are for cases that a profile has shown to matter:

| Decorator       | Use it for a function that                                                        |
| --------------- | --------------------------------------------------------------------------------- |
| `lean_kernel`   | Python calls, and that allocates no array. Numba then skips reference counting.   |
| `linked_kernel` | is lean and large, and that several kernels call. It is compiled only once.       |
| `brief_kernel`  | is lean and calls CPython's C API, so that it must keep the GIL.                  |
| `inline_kernel` | is a small helper of a plain `kernel`, or that Python also needs compiled.        |

One kernel must pass another all of its arguments, by position. No kernel checks its indices, and a division
by zero gives infinity or NaN, as in NumPy.

Compiled kernels are cached on disk. Numba invalidates a cached function only when its own file changes, so
a kernel would keep running the old code of a helper from another file. We therefore add a hash to each
kernel's name, which covers every module of the package that its module imports, directly or not.
"""

import hashlib
import logging
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import overload

if sys.platform != "win32":
    import fcntl

# Add a release here once `make test` and `make test-bounds` pass with it.
TRIED_NUMBA_RELEASES = {(0, 68)}
IS_TRIED = numba.version_info.short in TRIED_NUMBA_RELEASES
if IS_TRIED:
    from streamtree._jit import compiler

Function = TypeVar("Function", bound=Callable[..., Any])

_CONFIG: Any = numba.config  # Its attributes are created at run time, so mypy does not know them.
_ROOT = Path(__file__).parents[2]
_COMPILER_SOURCE = Path(__file__).with_name("compiler.py")
# Without this, two threads could each hold one of Numba's lock and a file's, and wait for the other.
_ONE_THREAD_COMPILES = threading.RLock()
_IMPORT = re.compile(r"^(?:from|import) (streamtree[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL."""
    return _compile(function)


def inline_kernel(function: Function) -> Function:
    """Compile a small function that Numba pastes into its callers, which saves counting references.

    Each caller compiles it again, so prefer `hot_kernel`, unless Python must call it at compiled speed too.
    """
    return _compile(function, inline="always")


def lean_kernel(function: Function) -> Function:
    """Compile a function that neither allocates nor returns an array, without reference counting."""
    return _compile(function, lean=True)


def linked_kernel(function: Function) -> Function:
    """Compile a lean kernel once, and let Python and all other kernels call that one copy.

    Its loops are not vectorised automatically, which saves compile time. Use `lanes` to vectorise them.
    """
    return _compile(function, lean=True, linked=True)


def brief_kernel(function: Function) -> Function:
    """Compile a lean kernel that keeps the GIL, as one that calls CPython's C API must."""
    return _compile(function, lean=True, nogil=False)


def hot_kernel(function: Function) -> Function:
    """Let kernels call a helper, which LLVM inlines into each of them. From Python it runs uncompiled."""
    return chosen_by_types(function, lambda *types: function)


def chosen_by_types(function: Function, choose: Callable[..., Callable[..., Any]]) -> Function:
    """Make a hot kernel whose body depends on the types of its arguments.

    Python runs `function`. A kernel runs the function that `choose` returns for the arguments' Numba types.
    """
    if IS_TRIED:
        compiler.register_part(function, choose)
    else:
        options: Any = {"forceinline": True, "error_model": "numpy"}
        overload(function, jit_options=options, strict=False)(choose)
    return function


def fixed_types(compiled: Function, declared: Mapping[int, Any] | None = None) -> Function:
    """Wrap a kernel so that Python calls it without Numba's type dispatch, which takes 5 µs for named tuples.

    Every call must then pass the same types as the first. Test runs with bounds checks enforce that.
    `declared` maps the position of an argument to a Numba type, to which it is converted instead.
    Other kernels cannot call the wrapper, so a kernel that they need too is kept under two names.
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
            # Later calls go straight to the machine code. Another thread may be in a call, so free nothing.
            call.__setstate__((entry, (), call.keywords, {"replaced": checked_call}))
        return entry(*arguments)

    call: Any = partial(checked_call)
    return cast(Function, call)


def _compile(function: Function, *, lean: bool = False, linked: bool = False, **options: Any) -> Function:
    """Hand a function to Numba, under a name that changes whenever a source that it depends on does."""
    if _CONFIG.DISABLE_JIT:
        return function
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename))
    options.setdefault("nogil", True)
    options["error_model"] = "numpy"
    dispatcher: Any = (
        compiler.dispatcher_for(function, lean=lean, linked=linked, **options)
        if IS_TRIED
        else numba.njit(**options)(function)
    )
    # Without a writable folder the kernel still works, but each process must compile it.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        dispatcher.compile = partial(_compile_in_turn, dispatcher)
    return cast(Function, dispatcher)


def _compile_in_turn(dispatcher: Any, signature: Any) -> Any:
    """Load or compile a kernel. While another process is compiling it, wait, and then load its result."""
    with _ONE_THREAD_COMPILES, ExitStack() as held:
        if sys.platform != "win32":
            with suppress(OSError):  # Without a lock, both processes compile it.
                path = Path(dispatcher.stats.cache_path, f"{dispatcher.py_func.__qualname__}.lock")
                fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX)
        return _compile_despite_damage(dispatcher, signature)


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
    """Hash a module together with all the package's modules that it imports, directly or not."""
    reached = {source, _COMPILER_SOURCE}
    waiting = [source]
    while waiting:
        found = _imported_files(waiting.pop()) - reached
        reached |= found
        waiting.extend(found)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(reached))).hexdigest()[:12]


@cache
def _imported_files(source: Path) -> frozenset[Path]:
    """Return the package's files that a module imports at its top level."""
    candidates = []
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        base = _ROOT.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return frozenset(path for path in candidates if path.is_file())


class _CompileNotice(event.Listener):
    """A listener that tells the user, once, why a first run is slow. Cache hits do not trigger it."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("streamtree."):
            self.given = True
            logging.getLogger("streamtree").info("Compiling kernels. Later runs load them from a cache.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
