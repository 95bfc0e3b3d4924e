"""The standard models: their libraries' own code at real widths, with random weights.

On CUDA, training is under bfloat16 autocast and inference has 16-bit weights. On the CPU all is
float32, and the inputs are smaller.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

#: A module, and its positional or its keyword inputs.
Built: TypeAlias = tuple[nn.Module, tuple[Any, ...] | dict[str, Any]]

_QWEN3_LAYERS, _QWEN3_KEY_HEADS, _QWEN3_HEAD, _CONTEXT = 4, 8, 128, 1024


class MixedPrecision(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            return self.model(*inputs)


def _training(device: str, model: nn.Module, *inputs: Tensor) -> Built:
    return (MixedPrecision(model) if device == "cuda" else model).train(), inputs


def _inference(device: str, model: nn.Module, dtype: torch.dtype, **inputs: Any) -> Built:
    dtype = dtype if device == "cuda" else torch.float32
    return nn.Module.to(model, dtype).eval(), with_dtype(inputs, dtype)


def with_dtype(inputs: Any, dtype: torch.dtype) -> Any:
    """Converts the floating-point tensors in nested tuples and dictionaries."""
    if isinstance(inputs, dict):
        return {name: with_dtype(each, dtype) for name, each in inputs.items()}
    if type(inputs) in (tuple, list):
        return type(inputs)(with_dtype(each, dtype) for each in inputs)
    return inputs.to(dtype) if isinstance(inputs, Tensor) and inputs.is_floating_point() else inputs


def _classifier(device: str, model: Any, layout: Any = torch.contiguous_format) -> Built:
    images = torch.randn(128 if device == "cuda" else 4, 3, 224, 224).to(memory_format=layout)
    return _training(device, model.to(memory_format=layout), images)


def resnet_train(device: str, layout: Any = torch.contiguous_format) -> Built:
    resnet = import_module("torchvision.models.resnet")
    return _classifier(device, resnet.ResNet(resnet.Bottleneck, [2, 2, 2, 2]), layout)


def resnet_train_nhwc(device: str) -> Built:
    return resnet_train(device, torch.channels_last)


def mobilenet_train(device: str) -> Built:
    model = import_module("torchvision.models").MobileNetV2(dropout=0.0)
    return _classifier(device, model, torch.channels_last)


def convnext_train(device: str) -> Built:
    # The usual layer scale of 1e-6 would hide a wrong block from the check.
    create = import_module("timm").create_model
    model = create("convnext_tiny", depths=(2, 2, 2, 2), ls_init_value=0.5)
    return _classifier(device, model, torch.channels_last)


def vit_train(device: str) -> Built:
    return _classifier(device, import_module("timm").create_model("vit_base_patch16_224", depth=4))


def unet_train(device: str) -> Built:
    model = import_module("diffusers").UNet2DModel(
        block_out_channels=(128, 256, 256),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        attention_head_dim=64,
    )
    batch = 32 if device == "cuda" else 1
    return _training(device, model, torch.randn(batch, 3, 64, 64), torch.randint(1000, (batch,)))


def _qwen3() -> Any:
    transformers = import_module("transformers")
    configuration = transformers.Qwen3Config(
        vocab_size=4096,
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=_QWEN3_LAYERS,
        num_attention_heads=16,
        num_key_value_heads=_QWEN3_KEY_HEADS,
        head_dim=_QWEN3_HEAD,
        use_cache=False,
    )
    return transformers.AutoModel.from_config(configuration)


class _Tokens(nn.Module):
    """Gives Qwen3 a mask that is ready, so that attention is causal without a mask in memory."""

    def __init__(self, cache: nn.Module | None = None) -> None:
        super().__init__()
        self.model, self.cache = _qwen3(), cache

    def forward(self, tokens: Tensor, positions: Tensor) -> Any:
        # By position, since the cache's keyword differs between releases.
        return self.model(tokens, {"full_attention": None}, positions, self.cache)[0]


class _FullCache(nn.Module):
    """Keys and values whose last position is decoded again at each step."""

    def __init__(self, batch: int) -> None:
        super().__init__()
        shape = batch, _QWEN3_KEY_HEADS, _CONTEXT, _QWEN3_HEAD
        self.last = nn.Buffer(torch.tensor([_CONTEXT - 1]))
        for index in range(2 * _QWEN3_LAYERS):
            self.register_buffer(f"states{index}", torch.randn(shape))

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return _CONTEXT - 1

    def update(
        self, key: Tensor, value: Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = getattr(self, f"states{2 * layer}"), getattr(self, f"states{2 * layer + 1}")
        return keys.index_copy_(2, self.last, key), values.index_copy_(2, self.last, value)


def _texts(device: str) -> tuple[Tensor, Tensor]:
    batch, length = (4, 2048) if device == "cuda" else (1, 128)
    return torch.randint(4096, (batch, length)), torch.arange(length)[None]


def qwen3_train(device: str) -> Built:
    return _training(device, _Tokens(), *_texts(device))


def qwen3_prefill(device: str) -> Built:
    tokens, positions = _texts(device)
    return _inference(device, _Tokens(), torch.bfloat16, tokens=tokens, positions=positions)


def qwen3_decode(device: str) -> Built:
    tokens, positions = torch.randint(4096, (8, 1)), torch.tensor([[_CONTEXT - 1]])
    model = _Tokens(_FullCache(len(tokens)))
    return _inference(device, model, torch.bfloat16, tokens=tokens, positions=positions)


def flux(device: str) -> Built:
    model = import_module("diffusers").FluxTransformer2DModel(num_layers=1, num_single_layers=2)
    side, words = (64, 512) if device == "cuda" else (16, 32)
    places = torch.cartesian_prod(torch.zeros(1), *[torch.arange(float(side))] * 2)
    return _inference(
        device,
        model,
        torch.bfloat16,
        hidden_states=torch.randn(1, side**2, 64),
        encoder_hidden_states=torch.randn(1, words, 4096),
        pooled_projections=torch.randn(1, 768),
        timestep=torch.tensor([0.5]),
        img_ids=places,
        txt_ids=torch.zeros(words, 3),
    )


def sdxl_unet(device: str) -> Built:
    model = import_module("diffusers").UNet2DConditionModel(
        block_out_channels=(320, 640, 1280),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=(5, 10, 20),
        cross_attention_dim=2048,
        use_linear_projection=True,
    )
    side = 128 if device == "cuda" else 16
    return _inference(
        device,
        model,
        torch.float16,
        sample=torch.randn(2, 4, side, side),
        timestep=torch.tensor([500, 500]),
        encoder_hidden_states=torch.randn(2, 77, 2048),
    )


def vae_decoder(device: str) -> Built:
    model = import_module("diffusers.models.autoencoders.vae").Decoder(
        in_channels=4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
    )
    side = 128 if device == "cuda" else 16
    return _inference(device, model, torch.bfloat16, sample=torch.randn(1, 4, side, side))


def _small(layer: nn.Module) -> Built:
    return layer, (torch.randn(32, 64, requires_grad=True),)


def small_layer_norm(_: str) -> Built:
    return _small(nn.LayerNorm(64))


def small_rms_norm(_: str) -> Built:
    return _small(nn.RMSNorm(64))


def small_batch_norm(_: str) -> Built:
    return _small(nn.BatchNorm1d(64))
