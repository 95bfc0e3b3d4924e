"""What a call would do, without doing it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from normkit import _native
from normkit._arguments import dtype_name
from normkit._arrays import read_device
from normkit._keywords import Operand, Quantize, Rope


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for an array in `explain`, and needs no memory.

    Args:
        shape: The array's shape.
        dtype: Its type, in any library's spelling.
        strides: Counted in elements. Without them the array is dense and row-major.
    """

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]

    def __init__(
        self, shape: Sequence[int], dtype: object = "float32", strides: Sequence[int] = ()
    ) -> None:
        vars(self).update(
            shape=tuple(map(operator.index, shape)),
            dtype=dtype_name(dtype),
            strides=tuple(map(operator.index, strides)),
        )


@dataclass(frozen=True)
class Kernel:
    """One step of a plan."""

    name: str
    #: Its phase and its shape, for people to read.
    details: str
    #: How many times it goes through memory as large as x.
    passes: int
    #: It takes elements one at a time, at a small fraction of a copy's speed.
    is_slow: bool


@dataclass(frozen=True)
class Explanation:
    """The plan of a call. Printed, it has a line for each kernel and one with the totals."""

    device: str
    #: The kind of GPU that was planned for, or "" for the device that is present.
    model: str
    #: In the order in which they run.
    kernels: tuple[Kernel, ...]
    workspace_bytes: int
    _text: str = field(repr=False, compare=False)

    @property
    def passes(self) -> int:
        """How many times the call goes through memory as large as x."""
        return sum(kernel.passes for kernel in self.kernels)

    def __str__(self) -> str:
        return self._text.rstrip("\n")


def explain(
    function: Callable[..., object],
    /,
    *arguments: object,
    device: str | None = None,
    model: str | None = None,
    **keywords: object,
) -> Explanation:
    """Return the plan of `function(*arguments, **keywords)`. Nothing is run, allocated or written.

    Args:
        function: One of normkit's operators, or `normkit.onnx.run_node`.
        arguments: Its arguments. Any array may be a `Spec`.
        device: Where the arrays are taken to be: "cpu", "cuda", "cuda:N" or "webgpu". It needn't be
            present. The default is the first array's device, or the CPU for a `Spec`.
        model: The kind of GPU: "h100", "h200", "a100" or "t4" on CUDA, and "default" (the limits
            that every device has) or "desktop" on WebGPU. The default is the device itself if it is
            present, and otherwise the first of those.
        keywords: Its keywords, but for `stream`.

    >>> import normkit
    >>> plan = normkit.explain(normkit.rms_norm, normkit.Spec((8, 768), "bfloat16"))
    >>> len(plan.kernels), plan.workspace_bytes
    (1, 0)
    """
    module = getattr(function, "__module__", None) or ""
    if not module.startswith(("normkit._operators.", "normkit._native", "normkit.onnx")):
        raise TypeError(
            f"explain: function is {function!r}, but must be an operator such as normkit.layer_norm"
        )
    if not isinstance(model, str | None):
        raise TypeError(f"explain: model is {model!r}, but must be a string such as 'h100'")
    kind, index = ("", 0) if device is None else read_device("explain", device)
    explainer = _native.Explainer(kind, index, model or "")
    function(*_detached(arguments), **_detached(keywords), stream=explainer)
    device, model, kernels, workspace_bytes, text = explainer.describe()
    steps = tuple(Kernel(*kernel) for kernel in kernels)
    return Explanation(device, model, steps, workspace_bytes, text)


def _detached(values: Sequence[Any] | Mapping[str, Any]) -> Any:
    """A plan has no gradient to lose, so a model's parameters may be given as they are."""

    def detach(value: Any) -> Any:
        if isinstance(value, Operand | Rope | Quantize):
            return type(value)(*map(detach, value))
        return value.detach() if getattr(value, "requires_grad", False) else value

    if isinstance(values, Mapping):
        return {name: detach(value) for name, value in values.items()}
    return map(detach, values)
