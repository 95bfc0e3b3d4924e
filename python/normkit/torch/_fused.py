"""The norms with their neighbours as operators: one kernel's call in each direction.

`given` is always an operator's arguments by the table's names for them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from normkit import _native
from normkit._keywords import Quantized
from normkit.torch import _composed, _forward
from normkit.torch._checks import Epilogue
from normkit.torch._conventions import (
    affine_parameters,
    is_traced,
    is_widened_by_autocast,
    needs_gradient,
)
from normkit.torch._keywords import EPILOGUE, OPERANDS, QUANTIZED_TYPES, SCALE_TYPES
from normkit.torch._routing import Derivatives, Operator, is_transformed
from normkit.torch._running import follow_batch
from normkit.torch._schemas import declare

_QUANTIZE = ("values_dtype", "block", "given_scale", "scale_dtype", "min_amax", "keep")
#: The arguments that have a gradient, in the order in which a backward kernel returns those.
_LEAVES = ("x", "weight", "bias", "scale", "shift", "x_scale", "residual")


def _sum_dtype(given: dict[str, Any]) -> torch.dtype:
    return given.get("residual", given["x"]).dtype


def _fake_y(given: dict[str, Any]) -> Tensor:
    return torch.empty_like(given["x"], dtype=given["dtype"] or _sum_dtype(given))


def _fake_sum(given: dict[str, Any]) -> tuple[Tensor, ...]:
    return (torch.empty_like(given["x"], dtype=_sum_dtype(given)),) if "residual" in given else ()


def _fake_quantized(given: dict[str, Any]) -> tuple[Tensor | None, ...]:
    x, block, scales = given["x"], given["block"], None
    if given["given_scale"] is None:
        blocks = (x.shape[-1] + block - 1) // block if block else 1
        scales = x.new_empty((*x.shape[:-1], blocks), dtype=SCALE_TYPES[given["scale_dtype"]])
    values = torch.empty_like(x, dtype=QUANTIZED_TYPES[given["values_dtype"]])
    return values, scales, _fake_y(given) if given["keep"] else None, *_fake_sum(given)


def _zeros(like: Tensor, dtype: torch.dtype) -> Tensor:
    return like.new_zeros((), dtype=dtype).expand(like.shape)


class Family:
    """The operators for one of the table's. Exported programs depend on the order of these names.

    Those over channels also return the statistics that their gradient is to be given.
    """

    def __init__(self, operation: str, tensors: str, options: str) -> None:
        self._operation = operation
        self._tensors = inputs = tuple(tensors.split())
        operands = [name for name in inputs if name in OPERANDS]
        forms = [f"{name}_{form}" for name in operands for form in ("offset", "activation")]
        rotation = ["interleaved"] if "cos" in inputs else []
        self._options = (*options.split(), *EPILOGUE, *forms, *rotation)
        self._is_add, self._has_statistics = "residual" in inputs, "axis" not in options
        self._leaves = [name for name in _LEAVES if name in inputs]
        names = (*inputs, *self._options)
        self.keywords = (*operands, *["rope"] * len(rotation))

        if self._has_statistics:
            self.forward = self._forward(f"fused_{operation}", (*names, "wanted"))
            if operation == "batch_norm":
                running = ("wanted", "running_mean", "running_variance", "momentum", "checked")
                self.updating = self._forward("updating_batch_norm", (*names, *running))
        else:
            self.forward = self._forward(f"fused_{operation}", names)
            self.keywords += ("quantize",)
            results = 3 + self._is_add
            schema = declare(f"quantized_{operation}", operation, (*names, *_QUANTIZE), results)
            self.quantized = Operator(schema, _fake_quantized)

        leading = ("sum", "dy", "dsum", "addend") if self._is_add else ("x", "dy")
        saved = ("saved_mean",) if self._has_statistics else ()
        flags = [f"d{name}" for name in self._leaves]
        arguments = (*leading, *saved, *names[1 + self._is_add :], *flags)
        schema = declare(f"fused_{operation}_backward", f"{operation}_backward", arguments, None)
        self._backward = Operator(schema, self._fake_gradients)

    def _forward(self, name: str, arguments: Sequence[str]) -> Operator:
        results = 1 + (self._is_add or self._has_statistics)
        schema = declare(name, self._operation, arguments, results)
        # Autograd's node takes a function as its own method, and so passes itself as ctx.
        derivatives = Derivatives(self._save, lambda *given: self._differentiate(*given))
        return Operator(schema, self._fake, derivatives, self._compose)

    def _fake(self, given: dict[str, Any]) -> Any:
        x, y = given["x"], _fake_y(given)
        if not self._has_statistics:
            return (y, *_fake_sum(given)) if self._is_add else y
        samples = () if self._operation == "batch_norm" else x.shape[:1]
        shape = (2, *samples, given.get("groups", x.shape[1]))
        return y, x.new_empty(shape, dtype=torch.float64) if given["wanted"] else None

    def _fake_gradients(self, given: dict[str, Any]) -> tuple[Tensor | None, ...]:
        x, addend = given["sum" if self._is_add else "x"], given.get("addend")

        def fake(name: str) -> Tensor:
            if name in ("x", "residual"):
                is_narrowed = name == "x" and addend is not None
                return torch.empty_like(x, dtype=given["addend"].dtype if is_narrowed else None)
            own = given[name]
            return torch.empty_like(own) if name in OPERANDS else own.new_empty(own.shape)

        return tuple(fake(name) if given[f"d{name}"] else None for name in self._leaves)

    def _compose(self, given: dict[str, Any]) -> Any:
        y, *total = _composed.results(self._operation, given)
        if given.get("running_mean") is not None:
            x, running = given["x"].detach(), (given["running_mean"], given["running_variance"])
            axes = (0, *range(2, x.dim()))
            moments = tuple(each.flatten() for each in _forward.moments(x, axes))
            follow_batch(running, x, axes, moments, given["momentum"], None)
        if self._has_statistics:
            return y, y.new_empty(0)
        return (y, *total) if total else y

    def _save(self, ctx: Any, arguments: Sequence[Any], results: Any) -> tuple[Tensor | None, ...]:
        """Return the tensors in their places, with the sum as the residual, and the statistics."""
        count = len(self._tensors)
        saved = dict(zip(self._tensors, arguments, strict=False))
        ctx.options = options = dict(zip(self._options, arguments[count:], strict=False))
        ctx.x_dtype, statistics = saved["x"].dtype, None
        if self._is_add:
            saved["residual"] = results[1]
            if saved["x_scale"] is None or not saved["x_scale"].requires_grad:
                saved["x"] = None
        elif isinstance(results, tuple):
            ctx.mark_non_differentiable(results[1])
            statistics = results[1] if results[1].dim() > 1 else None
        elif self._has_statistics and isinstance(arguments[-1], Tensor):
            statistics = arguments[-1]
        if saved.get("mean") is not None:  # A training call may update them before the gradient.
            saved["mean"], saved["variance"] = saved["mean"].clone(), saved["variance"].clone()
        # The gradient of such a shift is dy itself, and the others don't depend on it.
        if (shift := saved["shift"]) is not None and shift.shape == arguments[0].shape:
            is_last = options["activation"] is None and saved.get("cos") is None
            if is_last and options["shift_activation"] is None:
                saved["shift"] = None
        return (*saved.values(), statistics)

    def _differentiate(self, ctx: Any, dy: Tensor | None, *others: Any) -> tuple[Any, ...]:
        *tensors, statistics = ctx.saved_tensors
        given = dict(zip(self._tensors, tensors, strict=True)) | ctx.options
        needed = ctx.needs_input_grad
        wanted = [name for name, is_needed in zip(self._tensors, needed) if is_needed]  # noqa: B905
        dsum = others[0] if self._is_add else None
        if dy is None:
            if dsum is None:
                return (None,) * len(needed)
            dy = _zeros(dsum, given["dtype"] or dsum.dtype)
        found: dict[str, Any] = {}
        if "shift" in wanted and given["shift"] is None:
            wanted.remove("shift")
            found["shift"] = dy
        if wanted and not is_dynamo_compiling() and _needs_composition(dy, dsum):
            found |= _composed.gradients(self._operation, given, dy, dsum, wanted)
        elif wanted:
            upstream = {"dy": dy, "dsum": dsum, "saved_mean": statistics}
            found |= self._from_kernel(given | upstream, wanted, ctx.x_dtype)
        listed = zip((*self._tensors, *[""] * len(needed)), needed, strict=False)
        return tuple(found.get(name) if is_needed else None for name, is_needed in listed)

    def _from_kernel(
        self, given: dict[str, Any], wanted: Sequence[str], x_dtype: torch.dtype
    ) -> dict[str, Tensor]:
        shares_dx = False
        if self._is_add:
            total, addend, dy = given["residual"], given["x"], given["dy"]
            if addend is None and x_dtype != total.dtype:  # It is read only for its type.
                addend = dy if dy.dtype == x_dtype else _zeros(total, x_dtype)
            given = given | {"sum": total, "addend": addend}
            shares_dx = "x" in wanted and given["x_scale"] is None and addend is None
        elif self._operation == "lp_normalize":  # Its kernel always gives dx.
            wanted = ["x", *wanted]
        computed = [
            name
            for name in self._leaves
            if name in wanted and not (shares_dx and name == "residual")
        ]
        given = given | {f"d{name}": name in computed for name in self._leaves}
        results = self._backward.by_name(given)
        listed = [results] if isinstance(results, Tensor) else results
        found = dict(zip(computed, [each for each in listed if each is not None], strict=True))
        return found | {"residual": found["x"]} if shares_dx else found


def _needs_composition(*upstream: Tensor | None) -> bool:
    """Whether a backward pass is itself differentiated or mapped."""
    present = [each for each in upstream if each is not None]
    is_mapped = any(map(torch._C._functorch.is_legacy_batchedtensor, present))
    return torch.is_grad_enabled() or is_mapped or is_transformed(present)


_ROWS = "x_scale scale shift"
_ROTATED = f"{_ROWS} cos sin positions"
FAMILIES = {
    operation: Family(operation, tensors, options)
    for operation, tensors, options in (
        ("layer_norm", f"x weight bias {_ROTATED}", "axis eps"),
        ("rms_norm", f"x weight {_ROTATED}", "axis eps weight_offset"),
        ("add_layer_norm", f"x residual weight bias {_ROWS}", "axis eps"),
        ("add_rms_norm", f"x residual weight {_ROWS}", "axis eps weight_offset"),
        ("lp_normalize", "x scale shift", "p axis eps"),
        ("group_norm", "x weight bias scale shift", "groups eps"),
        ("instance_norm", "x weight bias scale shift", "eps"),
        ("batch_norm", "x weight bias mean variance scale shift", "eps"),
    )
}


def saves_statistics_in_graph(x: Tensor, *others: Any) -> bool:
    """Whether a traced norm over channels should keep its statistics, as an eager one does."""
    is_read = x.device.type in _native.TORCH_SAVING_DEVICES and x.dtype != torch.float64
    return is_read and is_traced(x) and needs_gradient(x, *others)


def arguments_for(
    x: Tensor, epilogue: Epilogue, autocast_as: str = "", **given: Any
) -> dict[str, Any]:
    """Return them all by name. `autocast_as` is PyTorch's operator that decides y's type."""
    given.update(zip(EPILOGUE, (*epilogue, 0.01, None), strict=False))
    if given["dtype"] is None and is_widened_by_autocast(x, autocast_as):
        given["dtype"] = torch.float32
    given["weight"], given["bias"] = affine_parameters(x, given.get("weight"), given.get("bias"))
    given["wanted"] = given.get("mean") is None and saves_statistics_in_graph(x, *given.values())
    given["x"] = x
    return given


def fuse(operation: str, x: Tensor, epilogue: Epilogue, autocast_as: str = "", **given: Any) -> Any:
    """Return what the public function does."""
    family, given = FAMILIES[operation], arguments_for(x, epilogue, autocast_as, **given)
    is_add = "residual" in given
    if "values_dtype" in given:
        return _quantize(operation, given)
    if needs_gradient(given.get("cos"), given.get("sin")):  # The kernels take them as constants.
        return _composed.results(operation, given)[0]
    results = family.forward.by_name(given)
    return results[0] if isinstance(results, tuple) and not is_add else results


def _quantize(operation: str, given: dict[str, Any]) -> Any:
    for name, value in given.items():
        if needs_gradient(value):
            raise ValueError(
                f"{operation}: quantize has no gradient, but {name} requires one; make the call "
                "under torch.no_grad(), or detach() that tensor"
            )
    results = FAMILIES[operation].quantized.by_name(given)
    if isinstance(results, Quantized) or isinstance(results[0], Quantized):
        return results
    values, scales, y, *total = results
    quantized = Quantized(
        values, scales if given["given_scale"] is None else None, y if given["keep"] else None
    )
    return (quantized, *total) if total else quantized
