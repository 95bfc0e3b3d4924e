"""The Python blocks of the manual, and the examples in docstrings."""

import doctest
import importlib
import inspect
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from manual import BLOCKS, ROOT, blocks_in, find_block
from needs import require_gpu, require_package, require_webgpu

import normkit

tested_blocks = set()


def example(page, phrase):
    """Gives a test the one block of the page that has the phrase."""
    block = find_block(page, phrase)
    tested_blocks.add(block)
    return pytest.mark.parametrize("block", [block], ids=str)


def run(block, **given):
    """Returns the block's variables. A traceback shows the page's own lines."""
    exec(compile("\n" * (block.line - 1) + block.code, ROOT / block.page, "exec"), given)
    return SimpleNamespace(**given)


def run_after_the_first(block):
    return run(block, **vars(run(next(b for b in blocks_in("python") if b.page == block.page))))


def assert_standardized(y, length=768**0.5):
    """Each row has the mean 0 and this length, but for the effect of eps."""
    assert y.shape == (8, 768)
    np.testing.assert_allclose(y.mean(-1), 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(y, axis=-1), length, rtol=1e-2)


def test_every_block_is_in_a_language_that_is_tested():
    # The others are in test_manual_{commands,programs}.py and js/test/manual.test.js.
    # Rust's are the crate's doc tests. Text is a drawing.
    assert blocks_in("python", "sh", "cmake", "c", "cpp", "js", "rust", "text") == BLOCKS
    assert {block.page for block in blocks_in("rust")} == {"docs/rust.md"}


def test_every_python_block_has_a_test():
    assert set(blocks_in("python")) == tested_blocks


@example("README.md", "normkit.layer_norm(x)")
def test_the_readme(block):
    assert_standardized(run(block).y, length=1)


@example("docs/benchmarking.md", "def encoder")
def test_a_model_for_the_benchmark(block):
    require_package("torch")
    layer, inputs = run(block).encoder("cpu")
    assert layer(*inputs).requires_grad


@example("docs/python.md", "return_stats=True")
def test_the_first_calls(block):
    after = run(block)
    assert_standardized(after.y)
    assert after.mean.shape == after.rstd.shape == (8, 1)
    np.testing.assert_allclose(np.linalg.norm(after.x, axis=-1), 1, rtol=1e-5)


@example("docs/python.md", "zscore")
def test_the_recipes_for_tables(block):
    after = run_after_the_first(block)
    table = np.array(after.table, np.longdouble)
    centred = table - table.mean(0)
    for result, expected in [
        (after.unit_rows, table / np.sqrt((table**2).sum(1, keepdims=True))),
        (after.shares, table / table.sum(0)),
        (after.scores, centred / table.std(0)),
        (after.sample_scores, centred / table.std(0, ddof=1)),
        (after.scaled, ([[3, 300]] - table.mean(0)) / table.std(0)),
    ]:
        np.testing.assert_allclose(result, expected.astype(float), rtol=0, atol=4e-15)


@example("docs/python.md", "merge_moments(means")
def test_the_signatures_are_the_operators_own(block):
    listed = {}
    exec(re.sub(r"(?ms)^\w.*?\)$", r"def \g<0>: ...", block.code), {}, listed)

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    stream = ("stream", inspect.Parameter.KEYWORD_ONLY, None)
    operators = {
        name: parameters(function)
        for name, function in inspect.getmembers(normkit, inspect.isbuiltin)
        if function.__module__.startswith("normkit._operators")
    }
    shared = dict.fromkeys(["scale", "shift", "activation", "dtype"]) | {"negative_slope": 0.01}
    epilogue = [(name, inspect.Parameter.KEYWORD_ONLY, usual) for name, usual in shared.items()]
    for name in operators.keys() - {"lrn", "moments", "merge_moments"}:
        assert set(epilogue) <= set(operators[name])
        operators[name] = [each for each in operators[name] if each not in epilogue]
    assert {name: [*parameters(stub), stream] for name, stub in listed.items()} == operators


@example("docs/python.md", 'activation="silu"')
def test_an_activation_and_a_type(block):
    after = run_after_the_first(block)
    oracle.rms_norm(after.x, after.weight, activation="silu", dtype="float16")[0].check(after.y)


@example("docs/python.md", "normkit.explain(")
def test_an_explanation(block, capsys):
    after = run(
        replace(block, code=block.code.replace('"cuda", model="h100"', '"cpu"')), normkit=normkit
    )
    assert after.plan.passes == 1
    assert "bytes of workspace" in capsys.readouterr().out


@example("docs/python.md", 'asarray(x, device="cuda")')
def test_an_array_on_cuda(block):
    require_gpu()
    after = run_after_the_first(block)
    assert after.on_gpu.device == "cuda:0"
    oracle.layer_norm(after.x)[0].check(after.y)


@example("docs/python.md", "Recording()")
def test_a_recording(block):
    require_webgpu()
    assert_standardized(run_after_the_first(block).result, length=1)


def exact(*arrays):
    return [array.astype(np.float64) for array in arrays]


def rms_normalized(x, axis=-1):
    return x / np.sqrt((x**2).mean(axis, keepdims=True) + 1e-5)


def silu(z):
    return z / (1 + np.exp(-z))


def assert_rounded_from(result, formula, dtype="float16"):
    """A recipe gives its model's formula. The bound itself is tested elsewhere."""
    assert result.dtype == dtype
    np.testing.assert_allclose(result, formula, rtol=np.finfo(dtype).eps, atol=1e-5)


@example("docs/fusion.md", "import Operand")
def test_the_recipes_start_from_a_batch(block):
    assert run(block).x.shape == (2, 16, 512)


@example("docs/fusion.md", "x_scale=gate, scale=")
def test_adaln(block):
    after = run_after_the_first(block)
    x, residual, gate, scale, shift, stream = exact(
        after.x, after.residual, after.gate, after.scale, after.shift, after.stream
    )
    assert_rounded_from(after.stream, residual + gate * x)
    centred = stream - stream.mean(-1, keepdims=True)
    assert_rounded_from(after.y, rms_normalized(centred) * (1 + scale) + shift)


@example("docs/fusion.md", "gate_first")
def test_gated_norms(block):
    after = run_after_the_first(block)
    x, z, weight = exact(after.x, after.z, after.weight)
    assert_rounded_from(after.norm_first, rms_normalized(x) * weight * silu(z))
    in_groups = rms_normalized((x * silu(z)).reshape(-1, 128)).reshape(x.shape)
    assert_rounded_from(after.gate_first.reshape(x.shape), in_groups * weight)


@example("docs/fusion.md", "weight_offset=1")
def test_a_norm_before_the_residual(block):
    after = run_after_the_first(block)
    x, residual, weight = exact(after.x, after.residual, after.weight)
    assert_rounded_from(after.stream, residual + rms_normalized(x) * (1 + weight))


@example("docs/fusion.md", "out=qk")
def test_q_and_k_norms(block):
    before = run_after_the_first(replace(block, code=block.code.replace(", out=qk", "")))
    after = run_after_the_first(block)
    turn = np.exp(1j * after.angles[after.positions, None])
    for heads, weight in ((np.s_[:8], after.q_weight), (np.s_[8:10], after.k_weight)):
        a, b = np.split(rms_normalized(*exact(before.qkv[:, heads])) * weight, 2, -1)
        turned = (a + 1j * b) * turn
        assert_rounded_from(after.qkv[:, heads], np.concatenate([turned.real, turned.imag], -1))
    np.testing.assert_array_equal(after.qkv[:, 10:], before.qkv[:, 10:])


@example("docs/fusion.md", "dtype=x.dtype")
def test_a_float32_stream(block):
    after = run_after_the_first(block)
    x, residual, weight = exact(after.x, after.residual, after.weight)
    assert_rounded_from(after.stream, x + residual, "float32")
    assert_rounded_from(after.y, rms_normalized(x + residual) * weight)


@example("docs/fusion.md", "shift=shortcut")
def test_a_resnet_block(block):
    after = run_after_the_first(block)
    statistics = exact(after.mean, after.variance, after.gamma, after.beta)
    mean, variance, gamma, beta = (each[:, None, None] for each in statistics)
    branch = (after.images - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    assert_rounded_from(after.y, np.maximum(branch + after.shortcut, 0))


@example("docs/fusion.md", "video, gamma")
def test_a_video_vae(block):
    after = run_after_the_first(block)
    video, gamma = exact(after.video, after.gamma)
    assert_rounded_from(after.y, silu(rms_normalized(video, 1) * gamma[:, None, None, None]))


@example("docs/fusion.md", "column_major")
def test_fp8_serving(block):
    after, before = run_after_the_first(block), run_after_the_first(replace(block, code=""))
    np.testing.assert_array_equal(after.residual, before.x + before.residual)
    assert after.scales is after.column_major
    y = normkit.rms_norm(after.stream, after.weight)
    oracle.check_quantized(y, normkit.Quantize("float8_e4m3fn", 128), (after.values, after.scales))


@example("docs/fusion.md", "embeddings")
def test_an_int8_index(block):
    after = run_after_the_first(block)
    unit = after.embeddings / np.linalg.norm(after.embeddings, axis=-1, keepdims=True)
    np.testing.assert_allclose(after.cosines, unit @ unit[0], rtol=0, atol=0.005)


@example("docs/webgpu.md", "normkit.asarray")
def test_an_array_on_webgpu(block):
    require_webgpu()
    y = run(block).y
    assert y.device.startswith("webgpu")
    np.testing.assert_array_equal(y.numpy(), np.zeros((8, 768), np.float16), strict=True)


@example("docs/jax.md", "jax.grad")
def test_jax(block):
    require_package("jax")
    after = run(block)
    x, weight = np.asarray(after.x), np.asarray(after.weight)
    y = oracle.rms_norm(x, weight, activation="silu")[0]
    y.gradients(np.ones_like(x))[1].check(np.asarray(after.dweight))
    assert after.per_sample.shape == x.shape
    oracle.rms_norm(x[0], weight, activation="silu")[0].gradients(np.ones_like(x[0]))[1].check(
        np.asarray(after.per_sample[0])
    )


@example("docs/onnx.md", "run_node")
def test_an_onnx_node(block):
    require_package("onnx")
    after = run(block)
    y, _, rstd = oracle.layer_norm(after.x, after.scale)
    oracle.check_all((y, rstd), (after.y, after.rstd))
    assert after._ is None


@example("docs/onnxruntime.md", "InferenceSession")
def test_a_session_with_the_plugin(block, tmp_path, monkeypatch, capsys):
    from onnx_models import Model, plugin, random

    model = Model()
    y = model.LayerNormalization(model.input(random(2, 8)), random(8))
    (tmp_path / "model.onnx").write_bytes(model.serialize(y))
    monkeypatch.chdir(tmp_path)
    run(block)
    assert capsys.readouterr().out == "[[('node0', 'LayerNormalization')]]\n"
    assert plugin.__doc__.strip().splitlines()[-1] in block.code


@example("docs/pytorch.md", "patch(model)")
def test_a_patched_model(block, torch, capsys):
    model = run(block).model
    assert f"# {capsys.readouterr().out}" in block.code
    assert all(parameter.grad.any() for parameter in model.parameters())


@example("docs/pytorch.md", "register(")
def test_a_registered_class(block, torch, capsys):
    run(block)
    assert f"# {capsys.readouterr().out}" in block.code


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@example("docs/pytorch.md", "CompilerBackend(")
def test_the_compilers_back_end(block, torch, capsys):
    run(block)
    assert f"# {capsys.readouterr().out}" in block.code


@example("docs/pytorch.md", "x_scale=gate")
def test_neighbours_in_pytorch(block, torch):
    after = run(block)
    normalized = torch.nn.functional.layer_norm(after.stream.double(), (64,))
    expected = normalized * (1 + after.scale) + after.shift
    torch.testing.assert_close(after.y, expected.float())
    assert after.values.abs().amax(-1).eq(127).all()


@example("docs/pytorch.md", "create_graph=True")
def test_a_gradient_penalty(block, torch):
    x = run(block).x
    centred = (x.detach().double() - 1e7).requires_grad_()
    functional = torch.nn.functional
    y = functional.silu(functional.layer_norm(centred, (64,)))
    torch.autograd.grad(y.sum(), centred, create_graph=True)[0].square().sum().backward()
    torch.testing.assert_close(x.grad, centred.grad.float(), rtol=0, atol=1e-4)


def modules_with_examples():
    for source in sorted(ROOT.glob("python/normkit/**/*.py")):
        if ">>> " in source.read_text(encoding="utf-8"):
            parts = source.relative_to(ROOT / "python").with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_the_docstrings(module):
    if module.startswith("normkit.torch"):
        require_package("torch")
    outcome = doctest.testmod(importlib.import_module(module))
    assert outcome.attempted > 0
    assert outcome.failed == 0
