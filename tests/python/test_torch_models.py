"""Real models, patched and unpatched."""

import copy
import runpy
from pathlib import Path

import pytest
from needs import lack_package, require_package
from torch_cases import F, torch

import normkit.torch as nt

transformers = require_package("transformers")

SENTENCES = [
    "The kettle whistled on the stove.",
    "Rain is expected over the hills by evening, with a little wind.",
    "A prime has exactly two divisors.",
    "She tuned the cello.",
]
SMALL_DECODER = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}


def from_hub(load, *arguments, **options):
    try:
        return load(*arguments, **options)
    except OSError as error:
        lack_package(f"huggingface.co: {error!r}")


def minilm(device):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = from_hub(transformers.AutoTokenizer.from_pretrained, name)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(device)
    model = from_hub(transformers.AutoModel.from_pretrained, name)
    return model, lambda model: model(**tokens).last_hidden_state.mean(1), 13


def resnet(device):
    timm = require_package("timm")
    images = torch.randn(8, 3, 64, 64, device=device)
    model = from_hub(timm.create_model, "resnet18.a1_in1k", pretrained=True)
    return model, lambda model: model(images.to(model.fc.weight)), 20


def decoder(configuration, norms):
    def build(device):
        model = transformers.AutoModelForCausalLM.from_config(configuration(**SMALL_DECODER))
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.data += torch.randn_like(parameter) / 4
        tokens = torch.randint(128, (4, 12), device=device)
        return model, lambda model: model(tokens).logits.flatten(0, 1), norms

    return build


MODELS = {
    "minilm": minilm,
    "resnet18": resnet,
    "llama": decoder(transformers.LlamaConfig, 5),
    "gemma2": decoder(transformers.Gemma2Config, 9),
    "qwen3": decoder(transformers.Qwen3Config, 9),
}


def fine_tune(model, run):
    torch.manual_seed(2)  # For dropout.
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.003)
    losses = []
    for _ in range(6):
        scores = run(model)
        loss = F.cross_entropy(scores, torch.arange(len(scores), device=scores.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize("name", MODELS)
def test_a_patched_model_infers_and_trains_as_before(torch_device, name):
    original, run, norms = MODELS[name](torch_device)
    patched = copy.deepcopy(original.to(torch_device).eval())
    report = nt.patch(patched)
    assert (len(report.replaced), report.left) == (norms, {})
    assert list(patched.state_dict()) == list(original.state_dict())

    # TensorFloat-32 convolutions would turn a last bit into a thousandth.
    with torch.backends.cudnn.flags(enabled=False):
        with torch.inference_mode():
            torch.testing.assert_close(run(patched), run(original), rtol=1e-5, atol=2e-5)
        if name == "resnet18":
            # A ReLU that flips on a last bit sends even PyTorch's float32 curve away from its
            # float64 one by the second step.
            patched, original = patched.double(), original.double()
        found, expected = fine_tune(patched, run), fine_tune(original, run)
    assert expected[-1] < expected[0]
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3 * (expected[0] - expected[-1]))


def test_the_timing_example_compares_like_with_like():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "torch_models.py"))
    with torch.no_grad():
        for _, theirs, own in example["small_calls"]("cpu"):
            torch.testing.assert_close(own(), theirs())
            assert min(example["compare"]((theirs, own), "cpu", 0)) > 0
        _, theirs, own = next(example["models"]("cpu"))
        torch.testing.assert_close(own()[0], theirs()[0], rtol=1e-5, atol=2e-5)
