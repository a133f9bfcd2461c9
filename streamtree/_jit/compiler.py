"""A faster way to compile kernels that are built from many small helper functions (*parts*).

Numba optimises each function together with everything that it calls, and generates machine code for it.
An innermost helper is thus compiled again for each level of callers above it. This module avoids that:

- A part is only translated to LLVM IR, once for each combination of argument types.
- The kernel that Python calls is then optimised once, with all its parts inlined.
- A large kernel with several callers is compiled by itself, and is *linked* to them by its address.
- *Lean* code, which counts no references to arrays, skips the Numba and LLVM passes that it does not need.

Together these make a first run compile about four times as fast. They subclass Numba's internals, so
`kernels` imports this module only under a release of Numba that has been tried.
"""

import gc
import hashlib
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numba
from llvmlite import binding
from llvmlite import ir as llvm
from numba.core import (
    caching,
    callconv,
    cgutils,
    codegen,
    compiler,
    compiler_machinery,
    imputils,
    ir,
    lowering,
    registry,
    targetconfig,
    typed_passes,
    types,
)
from numba.core.runtime import rtsys
from numba.core.typing import templates
from numba.extending import lower_builtin

# Takes the Numba types of a part's arguments, and returns the function to compile for them.
Choose = Callable[..., Callable[..., Any]]

# Numba's passes for closures, `with`, literals, array expressions and freeing variables. Lean code has none.
_NEEDLESS_PASSES = frozenset(
    {
        "WithLifting",
        "InlineClosureLikes",
        "MakeFunctionToJitFunction",
        "FindLiterallyCalls",
        "LiteralUnroll",
        "LiteralPropagationSubPipelinePass",
        "NopythonRewrites",
        "IRLegalization",
    }
)
_OPERATORS = frozenset({*filter(inspect.isbuiltin, vars(operator).values()), abs, len, max, min, range})
_signatures: dict[Any, Any] = {}


def dispatcher_for(function: Callable[..., Any], *, lean: bool, linked: bool, **options: Any) -> Any:
    """Return what `numba.njit(**options)(function)` would, but compiled by this module's pipeline."""
    options |= {"pipeline_class": _LinkedCompiler if linked else _Compiler, "no_cfunc_wrapper": True}
    if not lean:
        return numba.njit(**options)(function)
    options["_nrt"] = False
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher.__class__ = _LinkedDispatcher if linked else _LeanDispatcher
    return dispatcher


def register_part(function: Any, choose: Choose) -> None:
    """Let kernels call a plain function, as an inlined part whose body `choose` selects."""
    function._numba_type_ = _part_type(choose, inline=True)


class _LeanLibrary(codegen.JITCodeLibrary):
    """A lean kernel's code. It skips the LLVM passes that remove needless reference counting."""

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _LinkedLibrary(_LeanLibrary):
    """A linked kernel's code. Its loops are short or use lanes, so unrolling or vectorising slows them."""

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _LeanPartLibrary(_LeanLibrary):
    """A lean part's code, which is neither linked nor run until it is in a kernel."""

    def finalize(self) -> None:
        self._finalized = True

    def reached(self) -> dict[Any, None]:
        """Return this library and all that it calls, as an ordered set."""
        found: dict[Any, None] = {self: None}
        for library in self._linking_libraries:
            found |= library.reached() if isinstance(library, _LeanPartLibrary) else {library: None}
        return found


class _CountingPartLibrary(codegen.JITCodeLibrary):
    """The code of a part that counts references. It is optimised, but gets no machine code of its own."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _WholeArguments(callconv.CPUCallConv):
    """The calling convention of inlined parts. Numba's own would flatten tuples and arrays into scalars."""

    def _get_arg_packer(self, argtypes: Sequence[Any]) -> Any:
        return _WholePacker(tuple(map(self.context.get_value_type, argtypes)))


class _WholePacker:
    """An argument packer that leaves the arguments as they are."""

    def __init__(self, argument_types: tuple[Any, ...]) -> None:
        self.argument_types = argument_types

    def as_arguments(self, builder: Any, values: Sequence[Any]) -> Sequence[Any]:
        return values

    from_arguments = as_arguments


def _declare(convention: Any, module: Any, fndesc: Any, name: str) -> Any:
    """Declare a compiled function in an LLVM module, under a calling convention."""
    kind = convention.get_function_type(fndesc.restype, fndesc.argtypes)
    function = cgutils.get_or_insert_function(module, kind, name)
    function.args[0].name = "retptr"
    function.args[1].name = "excinfo"
    return function


class _LeanLowering(lowering.Lower):
    """The translation of lean code to LLVM IR.

    It never frees a variable, and gives no stack slot to one that is assigned only in the entry block.
    """

    def _find_singly_assigned_variable(self) -> None:
        super()._find_singly_assigned_variable()
        first = self.blocks[self.firstblk]
        if any(self.firstblk in block.terminator.get_targets() for block in self.blocks.values()):
            return
        times = Counter(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.find_insts(ir.Assign)
        )
        names = (statement.target.name for statement in first.find_insts(ir.Assign))
        self._singly_assigned_vars |= {name for name in names if times[name] == 1}

    def delvar(self, name: str) -> None:
        pass

    @property
    def call_conv(self) -> Any:
        return _WholeArguments(self.context) if self.flags.forceinline else self.context.call_conv

    def setup_function(self, fndesc: Any) -> None:
        if not self.flags.forceinline:
            super().setup_function(fndesc)
            return
        self.function = _declare(self.call_conv, self.module, fndesc, fndesc.mangled_name)
        self.function.attributes.add("alwaysinline")
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = llvm.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLoweringPass(typed_passes.BaseNativeLowering):
    _name: Any = "streamtree_lean_lowering"
    lowering_class = _LeanLowering


class _Flags(compiler.Flags):
    """Compiler flags that hash quickly. Hashing the usual ones takes a tenth of Numba's compile time."""

    def __hash__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flags) and self._values == other._values


class _Compiler(compiler.Compiler):
    """Numba's `pipeline_class` for all kernels and parts."""

    lean_library = _LeanLibrary

    def define_pipelines(self) -> Any:
        state = self.state
        [pipeline] = super().define_pipelines()
        if not state.flags.nrt:
            if state.library is None:
                state.library = self.lean_library(state.targetctx.codegen(), state.func_id.func_qualname)
                state.library.enable_object_caching()
            lean = {typed_passes.NativeLowering: _LeanLoweringPass}
            has_closures = any(map(inspect.iscode, state.func_id.code.co_consts))
            pipeline.passes = [
                (lean.get(step, step), title)
                for step, title in pipeline.passes
                if has_closures or step.__name__ not in _NEEDLESS_PASSES
            ]
            pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.flags = _Flags(self.state.flags)
        with _no_collection(), _remembered_operators():
            return super().compile_extra(func)


class _LinkedCompiler(_Compiler):
    """Numba's `pipeline_class` for linked kernels."""

    lean_library = _LinkedLibrary


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector, which would keep scanning the millions of objects that compiling makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                gc.freeze()  # Freezing and unfreezing moves them to the oldest generation without a scan.
                gc.unfreeze()
            gc.enable()


@contextmanager
def _remembered_operators() -> Iterator[None]:
    """Cache the signatures of operators, as Numba tries dozens of them each time that it meets one.

    Patching the class is safe here, because Numba holds a global lock while it compiles.
    """
    base: Any = types.BaseFunction
    usual = base.get_call_type

    def remembered(function: Any, context: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        if keywords or function.typing_key not in _OPERATORS:
            return usual(function, context, arguments, keywords)
        case = (function, *arguments)
        if case not in _signatures:
            _signatures[case] = usual(function, context, arguments, keywords)
        return _signatures[case]

    base.get_call_type = remembered if usual.__name__ == "get_call_type" else usual
    try:
        yield
    finally:
        base.get_call_type = usual


class _LeanCache(caching.FunctionCache):
    """A cache that loads a lean kernel without first importing all of Numba's built-in implementations."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _LeanDispatcher(registry.CPUDispatcher):
    """A lean kernel. When another kernel calls it, it is compiled as a part of that caller."""

    def enable_caching(self) -> None:
        self._cache = _LeanCache(self.py_func)

    @cached_property
    def _numba_type_(self) -> Any:
        return _part_type(lambda *arguments: self.py_func, inline=False)


class _LinkedDispatcher(_LeanDispatcher):
    """A lean kernel that is compiled once for all its callers. It must be a module-level name."""

    @cached_property
    def _numba_type_(self) -> Any:
        return _callable_type(self._compiled_for, self._call)

    def _compiled_for(self, arguments: tuple[Any, ...]) -> Any:
        self.compile(arguments)
        return self.overloads[arguments]

    def _call(self, context: Any, builder: Any, compiled: Any, values: Sequence[Any]) -> Any:
        link = _Link(self.py_func.__module__, self.py_func.__name__, compiled.signature.args)
        # A caller that is loaded from the cache runs `link` first, which loads this kernel too.
        context.active_code_library._reload_init.add(link)
        return _call(context.call_conv, builder, compiled, link(), values)


@dataclass(frozen=True)
class _Link:
    """A picklable callback that registers a linked kernel's address with LLVM, and returns its symbol.

    The symbol is the same in every process, so cached callers can refer to it.
    """

    module: str
    name: str
    arguments: tuple[Any, ...]

    def __call__(self) -> str:
        kernel = getattr(import_module(self.module), self.name)
        compiled = kernel._compiled_for(self.arguments)
        digest = hashlib.sha256(str(self.arguments).encode()).hexdigest()[:12]
        symbol = f"{self.module}.{kernel.py_func.__qualname__}.{digest}"
        binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))
        return symbol


def _part_type(choose: Choose, *, inline: bool) -> types.Function:
    """Return the Numba type of a part. An inlined part is lean if its caller is, and any other always is."""
    parts: dict[Any, Any] = {}

    def compiled_for(arguments: tuple[Any, ...]) -> Any:
        caller = targetconfig.ConfigStack().top()
        case = (arguments, inline and caller.nrt)
        if case not in parts:
            parts[case] = _compile_part(choose(*arguments), *case, inline)
        return parts[case]

    def call(context: Any, builder: Any, part: Any, values: Sequence[Any]) -> Any:
        is_lean = isinstance(part.library, _LeanPartLibrary)
        context.add_linking_libs(part.library.reached() if is_lean else [part.library])
        context.active_code_library._reload_init.update(part.library._reload_init)
        convention = _WholeArguments(context) if is_lean and inline else context.call_conv
        return _call(convention, builder, part, part.fndesc.mangled_name, values)

    return _callable_type(compiled_for, call)


def _compile_part(
    function: Callable[..., Any], arguments: tuple[Any, ...], counts: bool, inline: bool
) -> Any:
    """Translate a part to LLVM IR. `counts` says whether it counts references to arrays."""
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = counts
    flags.forceinline = inline
    flags.error_model = "numpy"
    typing_context = registry.cpu_target.typing_context
    context = registry.cpu_target.target_context
    library = (_CountingPartLibrary if counts else _LeanPartLibrary)(context.codegen(), function.__qualname__)
    return compiler.compile_extra(
        typing_context, context, function, arguments, None, flags, {}, library, _Compiler
    )


def _callable_type(compiled_for: Callable[..., Any], call: Callable[..., Any]) -> types.Function:
    """Return the Numba type of a function that `compiled_for(types)` compiles, and `call` emits calls to."""

    class Template(templates.AbstractTemplate):
        key = object()

        def generic(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
            # Arguments go by position only, and Numba refuses any other call.
            return None if keywords else compiled_for(tuple(arguments)).signature

    @lower_builtin(Template.key, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        return call(context, builder, compiled_for(signature.args), values)

    return types.Function(Template)


def _call(convention: Any, builder: Any, compiled: Any, symbol: str, values: Sequence[Any]) -> Any:
    """Emit a call to compiled code, and propagate any exception that it raises."""
    signature = compiled.signature
    callee = _declare(convention, builder.module, compiled.fndesc, symbol)
    status, result = convention.call_function(builder, callee, signature.return_type, signature.args, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return imputils.fix_returning_optional(convention.context, builder, signature, status, result)
