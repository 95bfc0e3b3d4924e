"""Takes each call to its kernel by the cheapest route that PyTorch's state allows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from normkit._native import TORCH_AUTOGRAD, TORCH_DIRECT, torch_route
from normkit.torch._schemas import Schema

_LIBRARY = torch.library.Library("normkit", "FRAGMENT")

#: Makes results without values from the arguments by name. Defaulted ones may be missing.
Fake = Callable[[dict[str, Any]], Any]
#: `save(ctx, arguments, results)` keeps what the gradients need.
Save = Callable[[Any, Sequence[Any], Any], None]
#: `differentiate(ctx, *gradients_of_results)` returns the gradients of the leading arguments.
Differentiate = Callable[..., Sequence[torch.Tensor | None]]


class Operator:
    """A kernel as the operator `torch.ops.normkit.<name>`, which eager calls go around.

    The kernel and `fake` may return None for a result that wasn't asked for. The registered
    operator has an empty tensor there. Without `differentiate`, differentiating the results raises.
    """

    def __init__(
        self,
        schema: Schema,
        fake: Fake,
        save: Save | None = None,
        differentiate: Differentiate | None = None,
    ) -> None:
        self._name = name = schema.text.partition("(")[0]
        self._kernel = kernel = schema.kernel
        self.names = schema.names

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            ctx.set_materialize_grads(False)
            ctx.argument_count = len(inputs)
            if save is not None:
                save(ctx, inputs, output)

        def backward(ctx: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
            if differentiate is None:
                raise NotImplementedError(
                    f"{name} has no derivative: normkit.torch computes only first derivatives"
                )
            has_upstream = any(gradient is not None for gradient in upstream)
            found = differentiate(ctx, *upstream) if has_upstream else ()
            needed = zip(found, ctx.needs_input_grad, strict=False)
            kept = [gradient if is_needed else None for gradient, is_needed in needed]
            return (*kept, *[None] * (ctx.argument_count - len(kept)))

        def eager_forward(ctx: Any, *arguments: Any) -> Any:
            results = kernel(*arguments)
            setup_context(ctx, arguments, results)
            return results

        def checked_fake(*arguments: Any) -> Any:
            # A compiled graph would drop the tangents without a word.
            if forward_ad._current_level >= 0:
                raise self._forward_mode_error()
            # One meta tensor among real ones leads here too, and nothing would be computed.
            devices = {str(each.device) for each in arguments if isinstance(each, torch.Tensor)}
            if len(devices) > 1:
                raise ValueError(
                    f"{name}: the tensors are on {' and '.join(sorted(devices))}, but must be on "
                    "one device"
                )
            return fake(dict(zip(schema.names, arguments, strict=False)))

        _LIBRARY.define(schema.text, tags=(torch.Tag.pt2_compliant_tag,))
        # For every device, so that the kernel gets to refuse those that it lacks.
        _LIBRARY.impl(name, _without_none(kernel), "CompositeExplicitAutograd")
        qualified = f"normkit::{name}"
        torch.library.register_fake(qualified, _without_none(checked_fake), lib=_LIBRARY)
        self._registered = registered = getattr(torch.ops.normkit, name).default

        # What `torch.library.register_autograd` would register. By itself it drops the tangents of
        # an exported or traced graph, whose calls don't come through this object.
        record = make_autograd_impl(registered, Info(backward, setup_context))

        def record_unless_dual(keyset: Any, *arguments: Any) -> Any:
            if forward_ad._current_level >= 0 and any(map(_is_dual, arguments)):
                raise self._forward_mode_error()
            return record(keyset, *arguments)

        _LIBRARY.impl(name, record_unless_dual, "Autograd", with_keyset=True)

        self._eager = _autograd_function(name, forward=eager_forward, backward=backward)
        # torch.func needs a separate `setup_context`, which makes each call several times dearer.
        self._transformable = _autograd_function(
            name,
            forward=lambda *arguments: registered(*arguments),
            setup_context=setup_context,
            backward=backward,
        )
        self._transformable.generate_vmap_rule = True

    def __call__(self, *arguments: Any) -> Any:
        if is_dynamo_compiling():
            return self._registered(*arguments)
        route = torch_route(*arguments)
        if route == TORCH_DIRECT:
            return self._kernel(*arguments)
        if route == TORCH_AUTOGRAD:
            return self._eager.apply(*arguments)
        if not torch._C._are_functorch_transforms_active():
            return self._registered(*arguments)
        if forward_ad._current_level >= 0:
            raise self._forward_mode_error()
        return self._transformable.apply(*arguments)

    def _forward_mode_error(self) -> NotImplementedError:
        return NotImplementedError(
            f"{self._name}: normkit.torch has no forward-mode derivatives; use reverse mode"
        )


def _is_dual(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _autograd_function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    title = "Normkit" + name.title().replace("_", "")
    return type(title, (torch.autograd.Function,), members)


def _without_none(function: Callable[..., Any]) -> Callable[..., Any]:
    def filled(first: torch.Tensor, *others: Any) -> Any:
        results = function(first, *others)
        if not isinstance(results, tuple):
            return results
        return tuple(first.new_empty(0) if result is None else result for result in results)

    return filled
