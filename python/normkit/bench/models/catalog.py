"""The models that can be timed, and the ways to run them. It imports none of their libraries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.util import find_spec

from normkit.bench.interfaces import UnavailableError

#: Each mode that has normkit, and the one that it is compared with.
BASELINES = {"patched": "eager", "patched-inductor": "inductor", "normkit": "inductor"}
COMPILED_MODES = ("inductor", "patched-inductor", "normkit")


@dataclass(frozen=True)
class Model:
    name: str
    #: As "module:function". The function takes the device, and returns a module and its inputs.
    builder: str
    summary: str = ""
    package: str = "torch"
    compile_mode: str | None = None
    #: One layer, which is timed without a compiler or an optimizer.
    is_one_call: bool = False


def _standard(name: str, package: str, summary: str, compile_mode: str | None = None) -> Model:
    builder = f"normkit.bench.models.builders:{name.replace('-', '_')}"
    return Model(name, builder, summary, package, compile_mode, name.startswith("small-"))


# The slowest to compile come first, so that all the compiling processes finish together.
MODELS = (
    _standard("mobilenet-train", "torchvision", "MobileNetV2, channels-last"),
    _standard("resnet-train", "torchvision", "ResNet-50 with 2 blocks a stage"),
    _standard("resnet-train-nhwc", "torchvision", "the same, channels-last"),
    _standard("sdxl-unet", "diffusers", "SDXL's UNet with 1 layer a block, on 1024² pixels"),
    _standard("convnext-train", "timm", "ConvNeXt-T with 2 blocks a stage, channels-last"),
    _standard("unet-train", "diffusers", "a small diffusion UNet, on 64² pixels"),
    _standard("qwen3-train", "transformers", "4 layers of Qwen3-1.7B, on 8192 tokens"),
    _standard("flux", "diffusers", "FLUX.1 with 1 double and 2 single blocks, on 4608 tokens"),
    _standard("vit-train", "timm", "4 layers of ViT-B"),
    _standard("vae-decoder", "diffusers", "SDXL's VAE decoder, to 1024² pixels"),
    _standard("qwen3-prefill", "transformers", "4 layers of Qwen3-1.7B, on 8192 tokens"),
    _standard("qwen3-decode", "transformers", "the same, on 1 token of 8 texts", "reduce-overhead"),
    _standard("small-layer-norm", "torch", "both passes of LayerNorm on 32×64"),
    _standard("small-rms-norm", "torch", "both passes of RMSNorm on 32×64"),
    _standard("small-batch-norm", "torch", "both passes of BatchNorm1d on 32×64"),
)


def choose(patterns: Sequence[str], own: Sequence[str]) -> tuple[list[Model], dict[str, str]]:
    """Returns the models to run, and the reason for each standard one that is left out."""
    if find_spec("torch") is None:
        raise UnavailableError("models need PyTorch, which is not installed")
    for pattern in patterns:
        if not any(fnmatchcase(model.name, pattern) for model in MODELS):
            raise UnavailableError(f"no model matches {pattern!r}; --list shows them")
    patterns = patterns or ([] if own else ["*"])
    named = [model for model in MODELS if any(fnmatchcase(model.name, p) for p in patterns)]
    left_out = {
        model.name: f"the package {model.package} is not installed"
        for model in named
        if find_spec(model.package) is None
    }
    chosen = [model for model in named if model.name not in left_out]
    chosen += [Model(builder, builder) for builder in dict.fromkeys(own)]
    if not chosen:
        raise UnavailableError("; ".join(f"{name}: {why}" for name, why in left_out.items()))
    return chosen, left_out
