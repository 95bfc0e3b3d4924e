"""Normalization of groups that are split over the ranks of a process group.

Each direction takes one collective, of float64 statistics, and never waits for the device. Shards
may be uneven or empty, but every rank must make the call, and run its backward pass.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from normkit.torch._checks import (
    as_number,
    read_epilogue,
    read_real,
    require_channels,
    require_one_per_channel,
    require_tensors,
    trailing_axes,
)
from normkit.torch._composed import after_norm
from normkit.torch._conventions import (
    DEFAULT_RMS_EPS,
    affine_parameters,
    as_autocast_would,
    in_image_order,
)
from normkit.torch._jacobians import wide_dtype
from normkit.torch._keywords import EPILOGUE, AnyOperand, read_neighbours
from normkit.torch._modules import BatchNormBase
from normkit.torch._running import add_terms, include_update_in_recomputation
from normkit.torch._shards import Split, Whole, normalize_shard
from normkit.torch._updatable import require_updatable


def _normalize(
    operation: str,
    x: Tensor,
    parameters: tuple[Tensor | None, Tensor | None],
    split: Split,
    **operands: Any,
) -> tuple[Tensor, Whole]:
    """As `normalize_shard`. With an operand, PyTorch's operations take the steps after the norm."""
    if not (given := read_neighbours(operation, x, operands)):
        return normalize_shard(x, *parameters, split)
    given.update(zip(EPILOGUE, (*split.epilogue, 0.01, None), strict=False))
    n, whole = normalize_shard(x, *parameters, split._replace(epilogue=(None, 0.01, wide_dtype(x))))
    return after_norm(n, given).to(given["dtype"] or x.dtype), whole


def sharded_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    group: Any = None,
) -> Tensor:
    """`layer_norm` of rows of which each rank holds a part, of its own `normalized_shape`."""
    epilogue = read_epilogue("sharded_layer_norm", activation, negative_slope, dtype)
    require_tensors("sharded_layer_norm", input, weight=weight, bias=bias)
    axes = trailing_axes("sharded_layer_norm", input, normalized_shape, weight, bias)
    x = as_autocast_would(input, "layer_norm", dtype).contiguous()
    weight, bias = affine_parameters(x, weight, bias)
    eps = read_real("sharded_layer_norm", "eps", eps)
    split = Split(axes, eps, epilogue, group)
    return _normalize("sharded_layer_norm", x, (weight, bias), split, scale=scale, shift=shift)[0]


def sharded_rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    group: Any = None,
) -> Tensor:
    """`rms_norm` of rows of which each rank holds a part, of its own `normalized_shape`."""
    epilogue = read_epilogue("sharded_rms_norm", activation, negative_slope, dtype)
    require_tensors("sharded_rms_norm", input, weight=weight)
    axes = trailing_axes("sharded_rms_norm", input, normalized_shape, weight)
    x = as_autocast_would(input, "rms_norm", dtype).contiguous()
    weight, _ = affine_parameters(x, weight, None)
    eps = DEFAULT_RMS_EPS[x.dtype] if eps is None else read_real("sharded_rms_norm", "eps", eps)
    split = Split(axes, eps, epilogue, group, is_centred=False)
    return _normalize("sharded_rms_norm", x, (weight, None), split, scale=scale, shift=shift)[0]


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    group: Any = None,
) -> Tensor:
    """`batch_norm` in training, of a batch of which each rank holds a part.

    The gradients of weight and bias are those of this rank's part, which data parallelism then
    combines. Fewer than two values per channel in all leave the running statistics as they are.
    """
    epilogue = read_epilogue("sync_batch_norm", activation, negative_slope, dtype)
    require_tensors(
        "sync_batch_norm",
        input,
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    require_channels("sync_batch_norm", input, running_mean, running_var)
    condition = None
    if running_mean is not None:
        tensors = (input, running_mean, running_var, weight, bias)
        condition = require_updatable("sync_batch_norm", *tensors)
    x = in_image_order(input)
    weight, bias = affine_parameters(x, weight, bias)
    if weight is None and bias is not None:  # The weight gives the bias's gradient its shape.
        weight = torch.ones_like(bias)
    weight, bias = _along_channels(x, "weight", weight), _along_channels(x, "bias", bias)
    axes = (0, *range(2, x.dim()))
    eps = read_real("sync_batch_norm", "eps", eps)
    split = Split(axes, eps, epilogue, group)
    y, whole = _normalize("sync_batch_norm", x, (weight, bias), split, scale=scale, shift=shift)
    if running_mean is not None:
        momentum = as_number(momentum)
        spread = whole.variance * (whole.length / (whole.length - 1) * momentum)
        if whole.scale is not None:
            spread = spread / whole.scale / whole.scale
        terms = (whole.mean * momentum).flatten(), spread.flatten()
        has_values = whole.length > 1
        condition = has_values if condition is None else has_values & condition
        add_terms((running_mean, running_var), terms, momentum, condition)
        include_update_in_recomputation(y)
    return y


def _along_channels(x: Tensor, name: str, parameter: Tensor | None) -> Tensor | None:
    if parameter is None:
        return None
    require_one_per_channel("sync_batch_norm", x, name, parameter)
    return parameter.view(1, x.shape[1], *[1] * (x.dim() - 2))


class ShardedLayerNorm(nn.LayerNorm):
    """`LayerNorm` of split rows. `normalized_shape` and the parameters are this rank's part."""

    def __init__(self, *arguments: Any, process_group: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        return sharded_layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps, group=self.process_group
        )


class ShardedRMSNorm(nn.RMSNorm):
    """`RMSNorm` of split rows. `normalized_shape` and the weight are this rank's part."""

    def __init__(self, *arguments: Any, process_group: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.process_group = process_group

    def forward(self, x: Tensor) -> Tensor:
        return sharded_rms_norm(
            x, self.normalized_shape, self.weight, self.eps, group=self.process_group
        )


# No subclass of PyTorch's, which DistributedDataParallel refuses on the CPU.
class SyncBatchNorm(BatchNormBase):
    """`torch.nn.SyncBatchNorm` on normkit, on the CPU too."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        options |= {"device": device, "dtype": dtype}
        super().__init__(num_features, eps, momentum, affine, track_running_stats, **options)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and not isinstance(self, nn.SyncBatchNorm):
            # The forward that would be handed unusual input knows nothing of the other ranks.
            require_tensors("SyncBatchNorm", input)
        return super().forward(input)

    def _check_input_dim(self, input: Tensor) -> None:
        """Any rank will do that the functions take."""

    def _train_with(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float
    ) -> Tensor:
        group = self.process_group
        if not (dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1):
            return super()._train_with(input, mean, variance, momentum)
        return sync_batch_norm(
            input, mean, variance, self.weight, self.bias, momentum, self.eps, group=group
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Make every BatchNorm in `module` one of these, in place, and return `module`."""
        plain = [
            kind.forward for kind in (_BatchNorm, BatchNormBase, nn.SyncBatchNorm, SyncBatchNorm)
        ]
        norms = {name: own for name, own in module.named_modules() if isinstance(own, _BatchNorm)}
        for name, norm in norms.items():
            if type(norm).forward not in plain or "forward" in vars(norm):
                raise ValueError(
                    f"convert_sync_batchnorm: {name!r} is a {type(norm).__name__} with its own "
                    "forward, which would be lost"
                )
            if isinstance(norm, nn.modules.lazy.LazyModuleMixin):
                raise ValueError(
                    f"convert_sync_batchnorm: {name!r} is lazy, and must see an input first"
                )
            if nn.utils.parametrize.is_parametrized(norm):
                raise ValueError(
                    f"convert_sync_batchnorm: {name!r} has parametrizations, which would be lost"
                )
        for norm in norms.values():
            norm.__class__ = cls
            norm.process_group = process_group
        return module
