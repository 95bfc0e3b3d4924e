"""normkit for PyTorch: functions with gradients, drop-in modules, and `patch` for a whole model.

>>> import torch, normkit.torch
>>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8))
>>> normkit.torch.patch(model).replaced
{'1': 'LayerNorm'}
"""

from normkit._keywords import Operand, Quantize, Quantized, Rope
from normkit.torch._channel_norms import batch_norm, group_norm, instance_norm
from normkit.torch._compiler import CompilerBackend, compiler_backend
from normkit.torch._distributed import (
    ShardedLayerNorm,
    ShardedRMSNorm,
    SyncBatchNorm,
    sharded_layer_norm,
    sharded_rms_norm,
    sync_batch_norm,
)
from normkit.torch._functional import (
    add_layer_norm,
    add_rms_norm,
    layer_norm,
    local_response_norm,
    normalize,
    rms_norm,
)
from normkit.torch._modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    LocalResponseNorm,
    RMSNorm,
)
from normkit.torch._patch import PatchReport, patch, register, unpatch

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "CompilerBackend",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "LocalResponseNorm",
    "Operand",
    "PatchReport",
    "Quantize",
    "Quantized",
    "RMSNorm",
    "Rope",
    "ShardedLayerNorm",
    "ShardedRMSNorm",
    "SyncBatchNorm",
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm",
    "compiler_backend",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "patch",
    "register",
    "rms_norm",
    "sharded_layer_norm",
    "sharded_rms_norm",
    "sync_batch_norm",
    "unpatch",
]
