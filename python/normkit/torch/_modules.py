"""`torch.nn`'s normalization modules on normkit. They add no state, so `patch` can swap classes."""

from torch import Tensor, fx, nn
from torch.compiler import is_compiling
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from normkit.torch._channel_norms import batch_norm, group_norm, instance_norm
from normkit.torch._functional import (
    layer_norm,
    local_response_norm,
    rms_norm,
)
from normkit.torch._handover import hand_over, norm_obstacle, trace_as_leaf
from normkit.torch._updatable import require_writable


class LayerNorm(nn.LayerNorm):
    """`torch.nn.LayerNorm` on normkit."""

    def forward(self, input: Tensor) -> Tensor:
        if kind := norm_obstacle(input, self):
            return hand_over(self, kind, super().forward, input)
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """`torch.nn.RMSNorm` on normkit."""

    def forward(self, x: Tensor) -> Tensor:
        if kind := norm_obstacle(x, self):
            return hand_over(self, kind, super().forward, x)
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(nn.GroupNorm):
    """`torch.nn.GroupNorm` on normkit."""

    def forward(self, input: Tensor) -> Tensor:
        if kind := norm_obstacle(input, self):
            return hand_over(self, kind, super().forward, input)
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(nn.LocalResponseNorm):
    """`torch.nn.LocalResponseNorm` on normkit."""

    def forward(self, input: Tensor) -> Tensor:
        if kind := norm_obstacle(input, self):
            return hand_over(self, kind, super().forward, input)
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class BatchNormBase(_BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        if (kind := norm_obstacle(input, self)) and not self._would_lose_other_ranks():
            return hand_over(self, kind, super().forward, input)
        self._check_input_dim(input)
        if self.training:
            return self._train_on(input)
        mean, variance = self.running_mean, self.running_var
        uses_batch = mean is None and variance is None
        return batch_norm(input, mean, variance, self.weight, self.bias, uses_batch, 0.0, self.eps)

    def _would_lose_other_ranks(self) -> bool:
        """A `SyncBatchNorm` that was made as normkit's has only `_BatchNorm`'s forward to use."""
        is_synchronized = self.training and hasattr(self, "process_group")
        return is_synchronized and not isinstance(self, nn.SyncBatchNorm)

    def _train_on(self, input: Tensor) -> Tensor:
        if not self.track_running_stats:
            return self._train_with(input, None, None, 0.0)
        running, batches = (self.running_mean, self.running_var), self.num_batches_tracked
        if batches is None:
            return self._train_with(input, *running, self.momentum or 0.0)
        # None asks for the plain average of all batches.
        momentum = self.momentum
        if is_compiling():  # A graph can't take the count back, so it counts last.
            own_share = 1.0 / (batches + 1).double() if momentum is None else momentum
            y = self._train_with(input, *running, own_share)
            batches.add_(1)
            return y
        require_writable("batch_norm", "num_batches_tracked", batches)
        # First, as in PyTorch, since a checkpoint's second pass may end within the call.
        batches.add_(1)
        share = 1.0 / float(batches) if momentum is None else momentum
        try:
            return self._train_with(input, *running, share)
        except (TypeError, ValueError, RuntimeError, MemoryError):
            batches.sub_(1)
            raise

    def _train_with(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float
    ) -> Tensor:
        return batch_norm(input, mean, variance, self.weight, self.bias, True, momentum, self.eps)


class BatchNorm1d(BatchNormBase, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on normkit."""


class BatchNorm2d(BatchNormBase, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d` on normkit."""


class BatchNorm3d(BatchNormBase, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d` on normkit."""


class InstanceNormBase(_InstanceNorm):
    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, fx.Proxy):
            return trace_as_leaf(self, super().forward, input)
        return super().forward(input)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        if kind := norm_obstacle(input, self):
            return hand_over(self, kind, super()._apply_instance_norm, input)
        return instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )


class InstanceNorm1d(InstanceNormBase, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d` on normkit."""


class InstanceNorm2d(InstanceNormBase, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d` on normkit."""


class InstanceNorm3d(InstanceNormBase, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d` on normkit."""
