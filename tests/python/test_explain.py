"""`normkit.explain`, and the command of that name."""

import json
import re

import numpy as np
import pytest
from libraries import random_array
from needs import require_package

import normkit
from normkit import Spec, _cli, _native, explain

ROWS, WEIGHT = Spec((4096, 4096), "bfloat16"), Spec((4096,), "bfloat16")


def test_rows_take_one_fast_pass(target):
    for operator, *arrays in [(normkit.layer_norm, ROWS), (normkit.add_rms_norm, ROWS, ROWS)]:
        plan = explain(operator, *arrays, WEIGHT, activation="gelu", **target)
        (kernel,) = plan.kernels
        assert kernel.name.endswith("rows")
        assert (kernel.passes, kernel.is_slow, plan.passes) == (1, False, 1)
        assert plan.device.startswith(target["device"])
        assert plan.model == (target["model"] or "")
        assert str(plan).startswith(f"{kernel.name}: {kernel.details}")
        assert f"{plan.workspace_bytes} bytes of workspace" in str(plan).splitlines()[-1]


def test_a_long_row_needs_a_workspace_but_no_memory():
    plan = explain(normkit.layer_norm, Spec((1, 2**36)), return_stats=True)
    assert plan.passes == 2
    assert plan.workspace_bytes > 0


def test_an_array_has_the_plan_of_its_spec_and_is_not_written(library, target):
    values = random_array((64, 256))
    x, weight = library.put(values), library.put(values[0])
    of_specs = explain(normkit.rms_norm, Spec(x.shape, x.dtype), Spec((256,)), **target)
    assert explain(normkit.rms_norm, x, weight, **target) == of_specs
    assert explain(normkit.rms_norm, x, Spec((256,)), out=x, **target).passes == 1
    np.testing.assert_array_equal(library.get(x), values)


def test_the_device_is_the_first_arrays(backend):
    x = backend.put(random_array((4, 8)))
    assert explain(normkit.moments, x).device == str(x.device if hasattr(x, "device") else "cpu")


def test_strides_count(target):
    x = random_array((512, 512))
    plan = explain(normkit.rms_norm, x.T, **target)
    assert plan == explain(normkit.rms_norm, Spec(x.shape, strides=(1, 512)), **target)
    assert plan != explain(normkit.rms_norm, x, **target)
    assert explain(normkit.rms_norm, x[::-1], **target).kernels


def test_counts_are_not_read(target):
    parts = Spec((4, 8))
    for counts in ([1, 2, 3, 4], Spec((4,), "int32")):
        assert explain(normkit.merge_moments, parts, parts, counts, **target).kernels


def test_a_models_parameters_may_be_given(torch):
    norm = torch.nn.LayerNorm(8)
    assert explain(normkit.layer_norm, torch.ones(2, 8), norm.weight, bias=norm.bias).passes == 1


def test_an_onnx_node(target):
    node = require_package("onnx").helper.make_node("LayerNormalization", ["x", "w"], ["y"])
    plan = explain(normkit.onnx.run_node, node, [ROWS, WEIGHT], 17, **target)
    assert plan == explain(normkit.layer_norm, ROWS, WEIGHT, **target)


@pytest.mark.parametrize(
    ("error", "message", "arguments", "keywords"),
    [
        (TypeError, "explain: function is 'rms_norm'", ("rms_norm", ROWS), {}),
        (TypeError, "explain: model is 100", (normkit.rms_norm, ROWS), {"model": 100}),
        (ValueError, "explain: device is 'gpu'", (normkit.rms_norm, ROWS), {"device": "gpu"}),
        (ValueError, "model is", (normkit.rms_norm, ROWS), {"model": "h100"}),
        (ValueError, "rms_norm: weight has shape (3,)", (normkit.rms_norm, ROWS, Spec((3,))), {}),
        (ValueError, "rms_norm: x has shape (-1, 2)", (normkit.rms_norm, Spec((-1, 2))), {}),
        (ValueError, "rms_norm: x has strides", (normkit.rms_norm, Spec((2, 2), "f4", (1,))), {}),
        (TypeError, "rms_norm: x has dtype uint8", (normkit.rms_norm, Spec((2,), np.uint8)), {}),
    ],
)
def test_bad_input_is_named(error, message, arguments, keywords):
    with pytest.raises(error, match=re.escape(message)):
        explain(*arguments, **keywords)


def test_a_spec_is_refused_by_a_real_call():
    with pytest.raises(TypeError, match="rms_norm: x has type Spec"):
        normkit.rms_norm(ROWS)


def test_the_command_prints_the_functions_plan(target, capsys):
    words = ["explain", "group_norm", "2x320x64x64", "groups=32", "activation=silu"]
    words += ["--dtype=float16", "--channels-last"]
    words += [f"--{name}={value}" for name, value in target.items() if value]
    x = Spec((2, 320, 64, 64), "float16", (320 * 64 * 64, 1, 320 * 64, 320))
    parameter = Spec((320,), "float16")
    plan = explain(normkit.group_norm, x, 32, parameter, parameter, activation="silu", **target)
    assert _cli.main(words) == 0
    assert capsys.readouterr().out == f"{plan}\n"
    assert _cli.main([*words, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [each["name"] for each in printed["kernels"]] == [each.name for each in plan.kernels]
    assert (printed["passes"], printed["workspace_bytes"]) == (plan.passes, plan.workspace_bytes)


@pytest.mark.parametrize("name", [name for name in _native.OPERATORS if name != "merge_moments"])
def test_the_command_takes_every_operator(name, capsys):
    counts = [f"{each}=2" for each, default in _native.OPERATORS[name][1].items() if default is ...]
    assert _cli.main(["explain", name, "4,6,8,8", *counts]) == 0
    assert "bytes of workspace" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("group_norm 4x6", "group_norm: groups is None"),
        ("rms_norm 4x6 bias=True", "rms_norm has no argument named 'bias'"),
        ("rms_norm 4x6 --dtype float8", "rms_norm: x has dtype 'float8'"),
    ],
)
def test_the_command_reports_bad_input(words, message):
    with pytest.raises(SystemExit, match=f"^normkit explain: {message}"):
        _cli.main(["explain", *words.split()])
