"""The model in `tests/data/format-1`. Its pickle finds `SpelledRMSNorm` by this module's name."""

from torch_cases import torch

nn = torch.nn
INPUT_SHAPE = (3, 4, 6)


class SpelledRMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = 1e-3

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt((wide**2).mean(-1, True) + self.eps)).type_as(x)


class OwnLayerNorm(nn.LayerNorm):
    """`patch` derives a class from this one, which pickle can't find by name."""


def build():
    """In training mode, but for one BatchNorm."""
    return nn.Sequential(
        nn.BatchNorm1d(4),
        nn.LayerNorm(6),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        SpelledRMSNorm(6),
        nn.SyncBatchNorm(4),
        nn.LocalResponseNorm(3, 0.5),
        nn.BatchNorm1d(4).eval(),
        OwnLayerNorm(6),
        nn.RMSNorm(6, eps=1e-4),
    )
