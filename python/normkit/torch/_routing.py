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
    tangents: Callable[[Any, Sequence[Any], dict[str, Any]], Sequence[Tensor | None]]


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
    and `torch.vmap` takes one sample at a time.
    """

    def __init__(self, schema: Schema, fake: Fake, derivatives: Derivatives | None = None) -> None:
        name = schema.text.partition("(")[0]
        kernel = _native.bind(schema.operation, schema.names, schema.fixed)
        self.names = schema.names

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

        _LIBRARY.define(schema.text, tags=(torch.Tag.pt2_compliant_tag,))
        # For every device, so that the kernel gets to refuse those that it lacks.
        _LIBRARY.impl(name, _without_none(kernel), "CompositeExplicitAutograd")
        torch.library.register_fake(f"normkit::{name}", _without_none(checked_fake), lib=_LIBRARY)
        self._registered = registered = getattr(torch.ops.normkit, name).default
        if derivatives is None:
            derivatives = _refusal(name)
        else:
            torch.library.register_vmap(registered, mapped, lib=_LIBRARY)
        recorder = _autograd_kernel(name, registered, schema, derivatives)
        _LIBRARY.impl(name, recorder, "Autograd", with_keyset=True)

        save = derivatives.save

        def forward(ctx: Any, *given: Any) -> Any:
            arguments, results = given[-1]
            # What ctx's methods would set, without their cost.
            ctx.materialize_grads, ctx.to_save = False, save(ctx, arguments, results)
            return results

        attach = _autograd_function(name, forward=forward, backward=derivatives.backward)
        self.recorder = Recorder(schema.names, attach)
        #: Returns None if the dispatcher must see the call. Dynamo can't trace it.
        self.eagerly = _native.torch_operator_route(schema.operation, schema.fixed, self.recorder)

    def __call__(self, *arguments: Any) -> Any:
        results = None if is_dynamo_compiling() else self.eagerly(*arguments)
        return self._registered(*arguments) if results is None else results


def _autograd_kernel(
    name: str, registered: Any, schema: Schema, derivatives: Derivatives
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

    record = _autograd_function(name, forward=forward, backward=derivatives.backward, jvp=jvp)

    def kernel(keyset: Any, *arguments: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and any(
            isinstance(each, Tensor) and each.requires_grad for each in arguments
        )
        if not _ForwardMode.may_be_active() and not is_recorded:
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


def _refusal(name: str) -> Derivatives:
    def refuse(*_: Any) -> Any:
        raise NotImplementedError(f"{name} has no derivative, and takes only detached tensors")

    return Derivatives(lambda *_: (), refuse, refuse)


def _autograd_function(name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    """Return its `apply`. `torch.autograd.Function` would add a slow detour for `torch.func`."""
    methods["_compiled_autograd_key"] = torch.autograd.Function._compiled_autograd_key
    members = {key: staticmethod(method) for key, method in methods.items()}
    title = "Normkit" + name.title().replace("_", "")
    function: Any = type(title, (_SingleLevelFunction,), members)
    function._backward_cls.apply = methods["backward"]  # It would look that up in every call.
    apply: Callable[..., Any] = function.apply
    return apply


def _without_none(function: Callable[..., Any]) -> Callable[..., Any]:
    def filled(first: Tensor, *others: Any) -> Any:
        results = function(first, *others)
        if not isinstance(results, tuple):
            return results
        return tuple(first.new_empty(0) if result is None else result for result in results)

    return filled
