"""From a task to object code.

Numba types and lowers each function. Left alone it would also optimise and assemble every helper, and again inside
each caller; here that happens once, for the finished task.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from hgb.runtime import cache, kernel
from hgb.runtime.compiler import vectors  # noqa: F401 (registers its operations)
from hgb.runtime.compiler.memory import StructPointer
from hgb.runtime.compiler.primitive import I64, Definition, primitive
from hgb.runtime.compiler.threads import TASK_SIGNATURE


class _Unoptimised(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _library(name: str) -> _Unoptimised:
    return _Unoptimised(cpu_target.target_context.codegen(), name)


@functools.cache
def _lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.no_rewrites = False
    flags.nrt = False
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library=_library(function.__name__))


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    @primitive(function)
    def define(*given: Any) -> Definition:
        lowered = _lower(function, tuple(map(types.unliteral, given)))

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            context.add_linking_libs([lowered.library])
            return context.call_internal(builder, lowered.fndesc, lowered.signature, values)

        return lowered.signature.return_type, emit


@functools.cache
def _announce() -> None:
    print("hgb: compiling kernels for this machine; later runs reuse them.", file=sys.stderr)


def _entry_point(lowered: Any) -> Any:
    """A C function around Numba's calling convention."""
    context, signature = lowered.target_context, lowered.signature
    module = context.create_module(cache.ENTRY_POINT)
    builder = ir.IRBuilder(ir.Function(module, TASK_SIGNATURE, cache.ENTRY_POINT).append_basic_block())
    job, *numbers = builder.function.args
    helpers = [context.get_dummy_value()] * (len(signature.args) - 3)
    values = [*helpers, builder.inttoptr(job, I64.as_pointer()), *numbers]
    callee = context.declare_function(module, lowered.fndesc)
    status, result = context.call_conv.call_function(builder, callee, signature.return_type, signature.args, values)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.ret(I64(kernel.FAILED))
    returns = signature.return_type is not types.none
    builder.ret(context.cast(builder, result, signature.return_type, types.int64) if returns else I64(0))
    return module


@global_compiler_lock
def compile_task(task: kernel.Task) -> bytes:
    _announce()
    for function in kernel.HELPERS:
        _register(function)
    cpu_target.target_context.refresh()
    job = list(inspect.signature(task.function).parameters.values())[-3].annotation
    helpers = map(cpu_target.typing_context.resolve_value_type, task.helpers)
    lowered = _lower(task.function, (*helpers, StructPointer(job), types.int64, types.int64))
    library = _library(cache.ENTRY_POINT)
    library.add_ir_module(_entry_point(lowered))
    library.add_linking_library(lowered.library)
    library.finalize()
    return _assemble(library._final_module)


def _assemble(module: Any) -> bytes:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != cache.ENTRY_POINT:
            symbol.linkage = "internal"
    machine = cache.target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels spell out their vectors, so these passes would only cost time.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
