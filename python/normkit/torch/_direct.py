"""Whole calls in the extension module, where Python's checks would cost more than the kernel."""

from collections.abc import Callable
from typing import Any

import torch

from normkit import _native
from normkit.torch import _forward
from normkit.torch._conventions import HAS_FUSED_RMS_NORM, WIDENED_BY_AUTOCAST
from normkit.torch._fused import FAMILIES


def direct_route(
    operation: str,
    names: str,
    *,
    autocast_as: str = "",
    has_normalized_shape: bool = False,
    keeps_channels_last: bool = False,
    keeps_any_order: bool = False,
    default_eps: dict[torch.dtype, float] | None = None,
) -> Callable[..., Any]:
    """Return a function that makes a whole call in the extension module, if it is an ordinary one.

    The function takes the arguments in `names`, the operator's other options in the table's order,
    and those that it has of x_scale, scale, shift, rope and quantize. It returns None for a call
    that is invalid or is being traced, and where these conventions would change x. Unless it keeps
    x's order, its result is contiguous.

    Args:
        operation: The operator in the table.
        names: Its first arguments. With "momentum", the mean and variance are running ones.
        autocast_as: PyTorch's operator that decides whether autocast widens x.
        has_normalized_shape: Whether "axis" stands for that, and x may have gaps between its rows.
        keeps_channels_last: Whether x may be channels-last as well as contiguous.
        keeps_any_order: Whether x may have any strides.
        default_eps: By x's type, for an eps of None.
    """
    convention: dict[str, object] = {
        "has_normalized_shape": has_normalized_shape,
        "keeps_channels_last": keeps_channels_last,
        "keeps_any_order": keeps_any_order,
        "keeps_x_on_cuda": HAS_FUSED_RMS_NORM,
        "default_eps": default_eps,
        **{device: autocast_as in widened for device, widened in WIDENED_BY_AUTOCAST.items()},
    }
    family = FAMILIES[operation]
    parameters = dict.fromkeys([*names.split(), *_native.OPERATORS[operation][1], *family.keywords])
    recorders = getattr(_forward, operation).recorder, family.forward.recorder
    return _native.torch_direct_route(operation, parameters, convention, *recorders)
