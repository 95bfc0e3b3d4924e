"""Takes each call to its kernel by the cheapest route that PyTorch's state allows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling

from normkit import _native
from normkit.torch._batching import call_mapped
from normkit.torch._schemas import Schema

_LIBRARY = torch.library.Library("normkit", "FRAGMENT")

#: Makes results without values from the arguments by name.
Fake = Callable[[dict[str, Any]], Any]


class Derivatives(NamedTuple):
    """How an operator is differentiated. Among gradients and tangents, None is zero."""

    #: `save(ctx, arguments, results)` keeps what the others need, and returns the tensors of that.
    save: Callable[[Any, Sequence[Any], Any], tuple[Tensor | None, ...]]
    #: `backward(ctx, *gradients_of_results)` returns a gradient for each argument.
    backward: Callable[..., Any]
    #: `tangents(ctx, saved_tensors, tangents_by_name)` returns those of the leading results.
    #: Without it, the operator is composed in forward mode, or refuses a tangent.
    tangents: Any = None


class Recorder(NamedTuple):
    """How the extension module tells autograd of a call that it has made."""

    #: The operator's arguments.
    names: tuple[str, ...]
    #: Takes those up to the last tensor, and then a pair of all of them and the results.
    attach: Callable[..., Any]


class Operator:
    """A kernel as the operator `torch.ops.normkit.<name>`, which eager calls go around.

    The kernel and `fake` may return None for a result that wasn't asked for. The registered
    operator has an empty tensor there. Without `derivatives`, differentiating the results raises,
    and `torch.vmap` takes one sample at a time. In forward mode and under `torch.func`, `composed`
    takes the operator's place, with the arguments by name.
    """

    def __init__(
        self,
        schema: Schema,
        fake: Fake,
        derivatives: Derivatives | None = None,
        composed: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        name = schema.text.partition("(")[0]
        bound = _native.torch_kernel(schema.operation, schema.kernel_names, schema.fixed)
        kernel = _as_registered(bound, schema)
        self.names = schema.names
        self._defaults = tuple(zip(schema.names, schema.defaults, strict=True))
        self._kernel_count = len(schema.kernel_names)

        def checked_fake(*arguments: Any) -> Any:
            # One meta tensor among real ones leads here too, and nothing would be computed.
            devices = {str(each.device) for each in arguments if isinstance(each, Tensor)}
            if len(devices) > 1:
                raise ValueError(
                    f"{name}: the tensors are on {' and '.join(sorted(devices))}, but must be on "
                    "one device"
                )
            return fake(schema.by_name(arguments))

        def mapped(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
            axes = (*axes, *[None] * (len(schema.names) - len(axes)))
            results = call_mapped(registered, schema.by_name(arguments), axes, info.batch_size)
            if not isinstance(results, tuple):
                return results, 0
            return results, tuple(0 if each.dim() > 1 else None for each in results)

        def decomposed(*arguments: Any) -> Any:
            if composed is not None:
                return composed(schema.by_name(arguments))
            if any(map(_has_tangent, arguments)):
                _refuse(name)
            return None

        tags = [torch.Tag.pt2_compliant_tag]
        if schema.operation.startswith(("batch_", "group_", "instance_")):
            # Inductor may then keep the order that it has chosen for the convolutions around them.
            tags.append(torch.Tag.flexible_layout)
        _LIBRARY.define(schema.text, tags=tags)
        # For every device, so that the kernel gets to refuse those that it lacks.
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        registered_fake = _as_registered(checked_fake, schema)
        torch.library.register_fake(f"normkit::{name}", registered_fake, lib=_LIBRARY)
        self._registered = registered = getattr(torch.ops.normkit, name).default
        if derivatives is None:
            derivatives = Derivatives(lambda *_: (), lambda *_: _refuse(name))
        elif composed is None:
            torch.library.register_vmap(registered, mapped, lib=_LIBRARY)
        else:
            _LIBRARY.impl(name, decomposed, "FuncTorchBatchedDecomposition")
        recorder = _autograd_kernel(registered, schema, derivatives, kernel, decomposed)
        _LIBRARY.impl(name, recorder, "Autograd", with_keyset=True)

        save = derivatives.save

        def forward(ctx: Any, *given: Any) -> Any:
            arguments, results = given[-1]
            # What ctx's methods would set, without their cost.
            ctx.materialize_grads, ctx.to_save = False, save(ctx, arguments, results)
            return results

        attach = _autograd_function(name, forward=forward, backward=derivatives.backward)
        self.recorder = Recorder(schema.kernel_names, attach)
        #: Returns None if the dispatcher must see the call. Dynamo can't trace it.
        self.eagerly = _native.torch_operator_route(schema.operation, schema.fixed, self.recorder)

    def __call__(self, *arguments: Any) -> Any:
        results = None if is_dynamo_compiling() else self.eagerly(*arguments)
        return self._registered(*arguments) if results is None else results

    def by_name(self, given: dict[str, Any], *, only_eagerly: bool = False) -> Any:
        """Call it with those of `given` that it has, and the table's defaults for the others."""
        arguments = [given.get(name, default) for name, default in self._defaults]
        results = None if is_dynamo_compiling() else self.eagerly(*arguments[: self._kernel_count])
        return self._registered(*arguments) if results is None and not only_eagerly else results


def _autograd_kernel(
    registered: Any,
    schema: Schema,
    derivatives: Derivatives,
    run: Callable[..., Any],
    decomposed: Callable[..., Any],
) -> Callable[..., Any]:
    """Return what differentiates the registered operator, as PyTorch's own kernels do theirs.

    `torch.library.register_autograd` drops tangents, and `torch.func` refuses it. This kernel is
    called once for each level of such transforms, and records only that level.
    """

    def below_autograd(keyset: Any, arguments: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return registered.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)

    def forward(ctx: Any, *given: Any) -> Any:
        *arguments, (keyset, has_gradients, has_tangents) = given
        # A function's forward turns both modes off, but the outer levels have yet to record.
        with torch.set_grad_enabled(has_gradients), forward_ad._set_fwd_grad_enabled(has_tangents):
            results = below_autograd(keyset, arguments)
        saved = derivatives.save(ctx, schema.complete(arguments), results)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved, *(results if isinstance(results, tuple) else (results,)))
        ctx.saved_count = len(saved)
        return results

    def jvp(ctx: Any, *tangents: Any) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):  # For the outer levels again.
            kept = ctx.saved_tensors
            saved, results = kept[: ctx.saved_count], kept[ctx.saved_count :]
            primals = [None if each is None else torch._unpack_dual(each, 0)[0] for each in saved]
            by_name = dict(zip(schema.names, tangents, strict=False))
            found = zip(derivatives.tangents(ctx, primals, by_name), results, strict=False)
            filled = [torch.zeros_like(result) if own is None else own for own, result in found]
        return (*filled, *[None] * (len(results) - len(filled)))

    name = schema.text.partition("(")[0]
    record = _autograd_function(name, forward=forward, backward=derivatives.backward, jvp=jvp)

    def kernel(keyset: Any, *arguments: Any) -> Any:
        may_have_tangents = _ForwardMode.may_be_active()
        if not may_have_tangents and _native.torch_is_direct(*arguments):
            return run(*arguments)  # As a compiled graph's calls are.
        lacks_rule = derivatives.tangents is None and is_transformed(arguments)
        if lacks_rule and (results := decomposed(*arguments)) is not None:
            return results
        is_recorded = torch.is_grad_enabled() and any(
            isinstance(each, Tensor) and each.requires_grad for each in arguments
        )
        if not is_recorded and (derivatives.tangents is None or not may_have_tangents):
            return below_autograd(keyset, arguments)
        modes = False, False
        if torch._C._are_functorch_transforms_active():
            modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return record(*arguments, (keyset, *modes))

    return kernel


class _ForwardMode:
    """A graph from `torch.compile` enters it without telling `forward_ad`, except when traced."""

    was_entered = False

    @classmethod
    def may_be_active(cls) -> bool:
        if forward_ad._current_level >= 0:
            cls.was_entered = True
        is_possible = cls.was_entered or torch._C._are_functorch_transforms_active()
        return bool(is_possible and torch._C._is_fwd_grad_enabled())


def is_transformed(arguments: Sequence[Any]) -> bool:
    """Whether one of `torch.func`'s transforms is active, or an argument has a tangent."""
    if torch._C._are_functorch_transforms_active():
        return True
    return _ForwardMode.may_be_active() and any(map(_has_tangent, arguments))


def _has_tangent(value: Any) -> bool:
    is_tensor = isinstance(value, Tensor) and not value.is_inference()
    return is_tensor and torch._unpack_dual(value, 0)[1] is not None


def _refuse(name: str) -> Any:
    raise NotImplementedError(f"{name} has no derivative, and takes only detached tensors")


def _autograd_function(name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    """Return its `apply`. `torch.autograd.Function` would add a slow detour for `torch.func`."""
    methods["_compiled_autograd_key"] = torch.autograd.Function._compiled_autograd_key
    members = {key: staticmethod(method) for key, method in methods.items()}
    title = "Normkit" + name.title().replace("_", "")
    function: Any = type(title, (_SingleLevelFunction,), members)
    function._backward_cls.apply = methods["backward"]  # It would look that up in every call.
    apply: Callable[..., Any] = function.apply
    return apply


def _as_registered(function: Callable[..., Any], schema: Schema) -> Callable[..., Any]:
    """A registered operator's results are tensors: a list leaves None out, and a tuple fills it."""
    count, is_list = len(schema.kernel_names), schema.text.endswith("[]")

    def call(*arguments: Any) -> Any:
        results = function(*arguments[:count])
        if not isinstance(results, tuple):
            return [results] if is_list else results
        if isinstance(results[0], tuple):  # A `Quantized`, and then a sum.
            results = (*results[0], *results[1:])
        if is_list:
            return [result for result in results if result is not None]
        return tuple(arguments[0].new_empty(0) if result is None else result for result in results)

    return call
