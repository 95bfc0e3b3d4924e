"""Which norm classes of transformers, timm and diffusers `patch` takes, and whether rightly.

`python tests/python/norm_census.py [PATTERN]` lists those that it leaves, and the share it takes.
"""

import copy
import importlib
import importlib.util
import inspect
import itertools
import re
import sys
import warnings
from pathlib import Path

from torch_cases import torch

import normkit.torch as nt

nn = torch.nn
LIBRARIES = ("transformers", "timm", "diffusers")
WIDTH = 32
#: Layers that are named after a model, or after the norm that they hold, feed or stand in for.
_NOT_NORMS = re.compile(
    r"RobertaPreLayerNorm|StableLayerNorm|NormFree|Normal(?!iz)|Unnormed|^NoNorm$|Mlp|Head$|Block"
    r"|Ada(Rms|Layer)?Norm(Single|Modulation)$|Hunyuan\w*AdaNorm$|AdaRmsNorm$|MotifVideoAdaNorm"
    r"|Conv|Bottleneck$|Normalizer$|NormedEmbedding|PatchTSMixerNormLayer|ProteinaAdaptiveNorm"
)
_SHAPES = [(2, 5, WIDTH), (3, WIDTH, 4, 5), (2, 4, 5, WIDTH), (2, WIDTH, 6), (2, WIDTH, 3, 4, 5)]
_SHAPES += [(2, 3, 4, WIDTH // 4), (2, 3, WIDTH, WIDTH), (6, WIDTH)]
#: For the classes whose arguments `_argument` can't tell by their names.
_OPTIONS = {
    "ChameleonLayerNorm": {"hidden_size": (4, WIDTH // 4)},
    "Emu3VQVAEGroupNorm": {"num_groups": 4, "num_channels": WIDTH},
    "CosmosAdaLayerNormZero": {"in_features": WIDTH, "hidden_features": WIDTH},
    "LTX2AudioPixelNorm": {},
    "DINOv3ConvNextLayerNorm": {"normalized_shape": WIDTH, "data_format": "channels_first"},
    "LpNorm": {},
    "SDCascadeLayerNorm": {"normalized_shape": WIDTH},
    "WuerstchenLayerNorm": {"normalized_shape": WIDTH},
}


def class_names(pattern=""):
    """Yield the module and the name of each class that is called a norm, without importing any."""
    for library in LIBRARIES:
        root = Path(importlib.util.find_spec(library).origin).parent
        for path in sorted(root.rglob("*.py")):
            if path.name.startswith(("modular_", "dummy_")):  # Sources of other files, and stubs.
                continue
            text = path.read_text(encoding="utf-8")
            for name in re.findall(r"^class (\w*(?:Norm|norm)\w*)\(", text, re.MULTILINE):
                module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
                is_norm = not _NOT_NORMS.search(name.replace("ConvNext", "").replace("Convn", ""))
                if is_norm and re.search(pattern, f"{module}.{name}"):
                    yield module, name


def _argument(name):
    if "config" in name:
        return _Configuration()
    if "eps" in name:
        return 1e-3
    if re.search("group(?!_size)|heads", name):
        return 4
    if "splits" in name:
        return 2
    if re.search("group_size", name):
        return WIDTH // 4
    if re.search("affine|bias|^use_", name):
        return True
    if re.search("act", name):
        return "silu"
    return (WIDTH,) if "dims" in name else WIDTH


class _Configuration:
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _argument(name)


def build(module, name):
    """Return an instance with random parameters, or None for a class that is no norm itself."""
    kind = getattr(importlib.import_module(module), name)
    if not issubclass(kind, nn.Module):
        return None
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    named = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    sizes = "hidden_size", "dim", "normalized_shape", "group_size", "embedding_dim"
    wanted = [each.name for each in named if each.default is each.empty or each.name in sizes]
    instance = kind(**_OPTIONS.get(name, {each: _argument(each) for each in wanted}))
    if any("norm" in type(each).__name__.lower() for each in list(instance.modules())[1:]):
        return None if not isinstance(instance, nn.modules.batchnorm._NormBase) else instance
    for tensor in instance.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return instance


def _outcome(module, inputs, dtype):
    """Return the results, and the gradients and state after them."""
    module = copy.deepcopy(module).to(dtype)
    leaves = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
    results = module(*leaves)
    results = [y for y in (results if isinstance(results, tuple) else [results]) if y is not None]
    eighths = [(torch.arange(y.numel()) ** 2 % 17 - 6).view(y.shape) / 8 for y in results]
    upstream = [dy.to(y.dtype) for dy, y in zip(eighths, results, strict=True)]
    gradients = torch.autograd.grad(
        results, [*leaves, *module.parameters()], upstream, materialize_grads=True
    )
    return results, [*gradients, *module.buffers()]


def _error(found, exact):
    return float((found.detach().double() - exact.detach()).norm() / (exact.norm() + 1e-30))


def _calls_normkit(results):
    waiting = [each.grad_fn for each in results]
    while waiting:
        if (step := waiting.pop()) is not None:
            if type(step).__name__.startswith("Normkit"):
                return True
            waiting += [earlier for earlier, _ in step.next_functions]
    return False


def _inputs(original):
    """Yield every usual input that the class takes, dense and not."""
    parameters = list(inspect.signature(original.forward).parameters.values())
    required = sum(each.default is each.empty for each in parameters)
    counts = {required, required + sum(each.name == "gate" for each in parameters[required:])}
    for shape, count in itertools.product(_SHAPES, counts):
        for other in {shape, (shape[0], WIDTH)} if count > 1 else {shape}:
            dense = [torch.randn(each) + 0.5 for each in (shape, *[other] * (count - 1))]
            yield dense
            yield [dense[0].movedim(1, -1).contiguous().movedim(-1, 1), *dense[1:]]


def check(original, patched):
    """Assert that both agree wherever the original runs, and return whether normkit ran."""
    ran_on_normkit = False
    for inputs in _inputs(original):
        for dtype, is_training in ((torch.float32, True), (torch.bfloat16, False)):
            try:
                theirs = _outcome(original.train(is_training), inputs, dtype)
            except (RuntimeError, ValueError, AssertionError, IndexError, AttributeError):
                continue
            rounded = [each.to(dtype) for each in inputs]
            try:
                exact = _outcome(copy.deepcopy(original).to(dtype), rounded, torch.float64)
            except RuntimeError:  # It casts x, but not its weight, to float32.
                exact = _outcome(copy.deepcopy(original).to(dtype), rounded, torch.float32)
            own = _outcome(patched.train(is_training), inputs, dtype)
            ran_on_normkit |= _calls_normkit(own[0])
            for y, wanted in zip(own[0], theirs[0], strict=True):
                assert (y.dtype, y.shape, y.stride()) == (
                    wanted.dtype,
                    wanted.shape,
                    wanted.stride(),
                )
            for found, wanted, truth in zip(*(a + b for a, b in (own, theirs, exact)), strict=True):
                rounding = torch.finfo(dtype).eps * (32 if dtype == torch.float32 else 1)
                allowed = 2 * _error(wanted, truth.double()) + rounding
                assert _error(found, truth.double()) <= allowed, (dtype, inputs[0].shape)
    return ran_on_normkit


def take_census(names):
    """Return the classes that run on normkit once patched, and why each of the others doesn't."""
    taken, left = [], {}
    for module, name in names:
        torch.manual_seed(0)
        label = f"{module}.{name}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                original = build(module, name)
            except Exception as error:
                left[label] = f"the census can't build it: {error!r}"
                continue
            if original is None:
                continue
            patched = copy.deepcopy(original)
            report = nt.patch(patched)
            assert "" in report.replaced or "" in report.left, f"{label} isn't reported"
            try:
                is_taken = "" in report.replaced and check(original, patched)
            except Exception as error:
                raise AssertionError(f"{label} is wrong once patched") from error
        if is_taken:
            taken.append(label)
        else:
            left[label] = report.left.get("", "no input of the census runs on normkit")
    return taken, left


if __name__ == "__main__":
    taken, left = take_census(class_names(*sys.argv[1:]))
    print(*(f"{label}: {reason}" for label, reason in left.items()), sep="\n")
    print(f"patch takes {len(taken)} of {len(taken) + len(left)} classes")
