"""
Compiling functions for this process.

Nothing is kept on disk. A kernel compiles in about the time that finding and checking a
file would take, and so no upgrade, other processor or other process can make it stale.
"""

import contextlib
import os
import platform
import threading
from collections.abc import Iterator
from functools import cache

from llvmlite import binding

from nengo_dl.expr.llvm.function import Function
from nengo_dl.expr.llvm.values import I32, Pointer

_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit half a compilation.
    os.register_at_fork(
        before=_LOCK.acquire,
        after_in_parent=_LOCK.release,
        after_in_child=_LOCK.release,
    )
_ADDRESSES: dict[str, int] = {}
# In the control register of x86: flush subnormal results, and read such inputs as 0.
_NO_SUBNORMALS = 0x8040


def _machine() -> binding.TargetMachine:
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten(),
        opt=2,
        jit=True,
    )


@cache
def _tools() -> tuple[binding.ExecutionEngine, binding.TargetMachine]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # An engine takes over the machine that it is given.
    empty = binding.parse_assembly("")
    return binding.create_mcjit_compiler(empty, _machine()), _machine()


def _optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """The code is already vectorised and hoisted, so a few quick passes do."""
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_new_gvn_pass()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    passes.run(module, binding.create_pass_builder(machine, options))


def address_of(source: str) -> int:
    """Where the machine code of ``Function.source`` is, until the process ends."""
    with _LOCK:
        if source not in _ADDRESSES:
            engine, machine = _tools()
            name = f"kernel{len(_ADDRESSES)}"
            module = binding.parse_assembly(source.replace("@main(", f"@{name}("))
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            _optimise(module, machine)
            engine.add_module(module)
            engine.finalize_object()
            _ADDRESSES[source] = engine.get_function_address(name)
        return _ADDRESSES[source]


@contextlib.contextmanager
def without_subnormals(f: Function) -> Iterator[None]:
    """
    Within this, numbers below the normal range are 0, as they are in XLA.

    Every decaying state passes through them, and on x86 they can be 100 times slower.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    with f.at_start():
        register = Pointer(f, I32, f.assign("alloca i32"))

    def transfer(direction: str) -> None:
        name = f"@llvm.x86.sse.{direction}mxcsr"
        f.declarations[f"declare void {name}(ptr)"] = None
        f.lines.append(f"call void {name}(ptr {register.text})")

    transfer("st")
    before = register.load(0, 1)
    register[0] = before | _NO_SUBNORMALS
    transfer("ld")
    yield
    register[0] = before
    transfer("ld")
