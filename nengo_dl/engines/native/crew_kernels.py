"""
Sharing the parts of a step among threads, without leaving compiled code.

Each helper watches a box, in which the leading thread offers it one part. The leader
takes back any offer that is still open once its own part is done. So a helper that is
late, or absent, delays nothing, and the same instructions run whoever runs them.
"""

import os
import platform
from collections.abc import Callable

from nengo_dl.engines.native.compiling import CREW, Frame
from nengo_dl.engines.native.flow_kernels import run_instructions
from nengo_dl.expr.llvm import I32, I64, Pointer, Value
from nengo_dl.expr.llvm.jit import without_subnormals

#: The integers in a box. It is as large as the pair of cache lines that a CPU fetches.
BOX = 16
#: While ``WANTED`` is set, a helper stays. ``PART`` points at an address and a length.
STATE, WANTED, PART, MEMORY, CONTEXT = range(5)
_IDLE, _OFFERED, _TAKEN = range(3)

# A waiting thread lets others have its core after this many looks, or about 10 us.
_LOOKS = 256
# A helper that is not wanted stays for as many such rounds, in case of another call.
_LINGER = 50
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def _read(f: Frame, word: Pointer) -> Value:
    return f.emit(I64, f"load atomic i64, ptr {word.text} acquire, align 8")


def _publish(f: Frame, word: Pointer, state: int) -> None:
    f.lines.append(f"store atomic i64 {state}, ptr {word.text} release, align 8")


def _accept(f: Frame, word: Pointer, state: int) -> Value:
    """Whether there was an offer, which is then this thread's."""
    change = f"cmpxchg ptr {word.text}, i64 {_OFFERED}, i64 {state} acquire monotonic"
    before = f.emit(I64, f"extractvalue {{i64, i1}} {f.assign(change)}, 0")
    return before.equals(_OFFERED)


def _address(f: Frame, pointer: Pointer) -> Value:
    return f.emit(I64, f"ptrtoint ptr {pointer.text} to i64")


def _wait(f: Frame, waiting: Callable[[], Value]) -> None:
    """One round of looks, which ends early if the wait is over."""
    looks = f.cell(0)
    with f.as_long_as(lambda: waiting() & (looks.value < _LOOKS)):
        looks.value += 1
        if platform.machine().lower() in ("x86_64", "amd64"):
            f.declarations["declare void @llvm.x86.sse2.pause()"] = None
            f.lines.append("call void @llvm.x86.sse2.pause()")
    with f.when(looks.value.equals(_LOOKS)):
        f.call(_YIELD, I32)


def share(f: Frame) -> None:
    """Run ``count`` lists of instructions: ``parts`` has places and lengths."""
    count, parts, crew = f.integer("count"), f.constants("parts", I64), f.context[CREW]
    helped = crew.equals(0).choose(1, count)

    def box(part: Value) -> Pointer:
        return f.pointer(crew, I64) + (part - 1) * BOX

    for i in f.range(1, helped):
        box(i)[PART] = _address(f, parts + 2 * i)
        box(i)[MEMORY], box(i)[CONTEXT] = _address(f, f.m), _address(f, f.context)
        _publish(f, box(i) + STATE, _OFFERED)
    for i in f.range(0, count):
        ours = f.cell(1)
        with f.when((i > 0) & (i < helped)):
            ours.value = _accept(f, box(i) + STATE, _IDLE).choose(ours.value, 0)
        with f.when(ours.value > 0):
            code = f.pointer(parts[2 * i], I64)
            run_instructions(f, code, parts[2 * i + 1], f.m, f.context)
    for i in f.range(1, helped):

        def running(i: Value = i) -> Value:
            return _read(f, box(i) + STATE).differs(_IDLE)

        with f.as_long_as(running):
            _wait(f, running)


def serve(f: Frame) -> None:
    """A helper's life: run the parts that are offered in ``box``."""
    box, unwanted = f.constants("box", I64), f.cell(0)

    def empty() -> Value:
        return _read(f, box + STATE).differs(_OFFERED)

    with without_subnormals(f), f.as_long_as(lambda: unwanted.value < _LINGER):
        _wait(f, empty)
        unwanted.value = _read(f, box + WANTED).equals(0).choose(unwanted.value + 1, 0)
        with f.when(~empty()), f.when(_accept(f, box + STATE, _TAKEN)):
            part = f.pointer(box[PART], I64)
            places = f.pointer(box[MEMORY], f.real), f.pointer(box[CONTEXT], I64)
            run_instructions(f, f.pointer(part[0], I64), part[1], *places)
            _publish(f, box + STATE, _IDLE)
