"""The `forward` of a recognized module: its own graph, with normkit's calls for the norms in it.

A graph is made at the first call with new types, ranks or settings, and kept with its guards. So a
module follows `.to()`, `train()`, autocast and assignments to its attributes as the original does.
"""

import collections
import contextlib
import functools
import gc
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx, nn
from torch._C import _get_tracing_state
from torch._subclasses import FakeTensorMode
from torch.compiler import is_compiling

from normkit.torch._handover import hand_over, obstacle, warn_once
from normkit.torch._nodes import Mismatch, depends_on_arguments, expect, is_barrier, operation
from normkit.torch._purity import Untraceable
from normkit.torch._rewriting import rewrite
from normkit.torch._tracing import Trace

_Result = TypeVar("_Result")

#: What a specialization returns for a call to which it doesn't apply.
_MISS = object()
#: A module whose settings change in every call must not be traced in every call.
_MOST_FOR_A_MODULE = 32
_MOST_FOR_A_CLASS = 256
# Entering a `FakeTensorMode` sets flags that all threads share.
_TRACING = threading.Lock()


class _FakesOfRealTensors(FakeTensorMode):
    """It needs no stand-in for a GPU that is missing.

    PyTorch 2.11's would belong to the tracing thread, and crash the process once that has ended.
    """

    avoid_device_init = False


@dataclass(frozen=True)
class Specialization:
    #: Takes the module, `args` and `kwargs`, and returns the call's result or `_MISS`.
    run: Callable[[nn.Module, Any, Any], Any]
    #: Why it only runs the original `forward`, if it does.
    reason: str | None
    #: Whether the trace reached the end of `forward`.
    is_complete: bool
    #: Whether it met a norm, or a near miss.
    has_statistic: bool


def apart(function: Callable[[], _Result]) -> _Result:
    """Call `function` in a new thread, which has none of the caller's modes, hooks or profiler."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    # An executor would refuse the work once the main thread has ended, as a server's may have.
    threading.Thread(target=run, name="normkit.torch").start()
    return future.result()


def specialize(kind: Any, module: nn.Module, args: Any, kwargs: Any) -> Specialization:
    """Trace `kind.forward` for this call, without making it."""
    trace = Trace()
    autocast = _autocast_types()
    if torch._C._is_any_autocast_enabled():
        trace.guard(f"{trace.constant(_autocast_types)}() == {trace.constant(autocast)}")
    else:
        trace.guard(f"not {trace.constant(torch._C._is_any_autocast_enabled)}()")

    def trace_and_rewrite() -> tuple[str | None, bool, bool]:
        with _TRACING, _FakesOfRealTensors(), contextlib.ExitStack() as modes:
            modes.enter_context(_unlogged())
            if gc.isenabled():  # The screen would take a finalizer for a call of the model's.
                gc.disable()
                modes.callback(gc.enable)
            for device, dtype in autocast.items():
                modes.enter_context(torch.autocast(device, dtype))
            try:
                trace.record(kind, module, args, kwargs)
            except Untraceable as reason:
                return str(reason), False, _has_statistic(trace.graph)
            except Exception as error:  # The real call may raise it too.
                return f"tracing it raises {error!r}", False, False
            return _rewrite(trace.graph), True, _has_statistic(trace.graph)

    reason, is_complete, has_statistic = apart(trace_and_rewrite)
    if reason is None:
        body = trace.constant(fx.GraphModule(nn.Module(), trace.graph).forward)
        call = f"{body}({', '.join(trace.inputs)})"
        return Specialization(_guarded(trace, call), None, True, True)
    if any(node.target is expect for node in trace.graph.nodes):  # Other lengths may do better.
        for name, tensor in trace.arguments.items():
            trace.guard(f"{name}.shape == {tuple(tensor.shape)}")
    call = f"{trace.constant(kind)}.forward(self, *args, **kwargs)"
    return Specialization(_guarded(trace, call), reason, is_complete, has_statistic)


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Fake tensors log the errors that they raise, and those of a wrong guess are no news."""
    logger, thread = logging.getLogger(FakeTensorMode.__module__), threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_of_another_thread)


def _autocast_types() -> dict[str, torch.dtype]:
    enabled = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {device: torch.get_autocast_dtype(device) for device in enabled}


def _has_statistic(graph: fx.Graph) -> bool:
    return any(
        node.meta.get("depends_on_arguments")
        and (node.meta.get("is_near_miss") or operation(node).endswith(("_norm", "normalize")))
        for node in graph.nodes
    )


def _rewrite(graph: fx.Graph) -> str | None:
    """Return why the graph is of no use, if it isn't."""
    outcome = rewrite(graph, is_of_module=True)
    for node in outcome.left:
        node.meta["is_near_miss"] = True
    # A frozen BatchNorm's root is of its own buffer.
    if not any(
        depends_on_arguments(node) or "batch" in what for node, what in outcome.taken.items()
    ):
        return next(iter(outcome.left.values()), "it computes no norm of its input")
    has_effects = False
    for node in graph.nodes:
        if node.target is expect and has_effects:
            return "it looks at lengths after it has changed a tensor"
        has_effects = has_effects or _has_effects(node)
    return None


def _has_effects(node: fx.Node) -> bool:
    """Whether a graph that stops at a `Mismatch` after this node has left a trace."""
    name = getattr(node.target, "__name__", "")
    if name in ("batch_norm", "instance_norm"):
        return "running_mean" in node.kwargs or bool(operation(node))
    is_own = getattr(node.target, "__module__", "").startswith("normkit")
    return (not is_own and is_barrier(node) and not operation(node)) or name == "setitem"


def _guarded(trace: Trace, call: str) -> Callable[[nn.Module, Any, Any], Any]:
    source = f"""
def run(self, args, kwargs):
    try:
        if not ({" and ".join(f"({guard})" for guard in trace.guards)}):
            return MISS
    except (AttributeError, LookupError):
        return MISS
    try:
        return {call}
    except Mismatch:
        return MISS
"""
    namespace = {**trace.constants, "MISS": _MISS, "Mismatch": Mismatch}
    exec(source, namespace)
    run: Callable[[nn.Module, Any, Any], Any] = namespace["run"]
    return run


def specializing_forward(kind: Any) -> Callable[..., Any]:
    """Return the `forward` for patched modules of the class `kind`."""
    of_class: collections.deque[Specialization] = collections.deque(maxlen=_MOST_FOR_A_CLASS)
    # Not in the module itself, which is copied and pickled.
    of_module: weakref.WeakKeyDictionary[nn.Module, list[Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(kind.forward)
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():  # A compiler does better with the steps, which it can fuse.
            return kind.forward(self, *args, **kwargs)
        if not _get_tracing_state():
            for run in of_module.get(self, ()):
                result = run(self, args, kwargs)
                if result is not _MISS:
                    return result
        return call_anew(self, args, kwargs)

    def call_anew(module: nn.Module, args: Any, kwargs: Any) -> Any:
        original = functools.partial(kind.forward, module)
        inputs = (*args, *kwargs.values())
        if _get_tracing_state():
            return original(*args, **kwargs)
        for each in inputs:
            if (each is inputs[0] or isinstance(each, fx.Proxy)) and (met := obstacle(each)):
                return hand_over(module, met, original, *args, **kwargs)
        own = of_module.setdefault(module, [])
        if len(own) >= _MOST_FOR_A_MODULE:
            warn_once(f"a {kind.__name__} runs its original forward: its calls keep changing")
            return original(*args, **kwargs)
        for found in list(of_class):
            if (result := found.run(module, args, kwargs)) is not _MISS:
                break
        else:
            found = specialize(kind, module, args, kwargs)
            result = found.run(module, args, kwargs)  # A bad call raises here, and isn't kept.
            if result is _MISS:  # Something that it reads isn't equal to itself, as NaN isn't.
                result = original(*args, **kwargs)
            of_class.appendleft(found)
        own.insert(0, found.run)
        if found.reason is not None:
            warn_once(f"a {kind.__name__} runs its original forward: {found.reason}")
        return result

    return forward
