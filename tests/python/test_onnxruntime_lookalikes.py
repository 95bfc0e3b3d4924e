"""The runtime's own fusions get true norms, and no graph whose meaning they would change."""

import numpy as np
import oracle
import pytest
from onnx_models import (
    Model,
    element_type,
    onnx,
    onnxruntime,
    plugin,
    quiet_options,
    random,
    taken_operators,
)

from normkit._cli import main

DISABLED = "optimization.disable_specified_optimizers"
CUBE = random(4, 4, 4)
WEIGHT, BIAS = random(4), random(4, seed=1)
EPS = np.float32(0.25)


class Written:
    """Writes a norm into a model, and evaluates the same nodes in long double."""

    def __init__(self, opset, x=CUBE, declared="static"):
        self.model, self.x = Model(opset), x
        self.given = self.model.input(x, declared)

    def norm(
        self,
        centres=True,
        power=2,
        keeps=(1, 1),
        eps=EPS,
        eps_form="second",
        flips=(),
        weight=WEIGHT,
        bias=BIAS,
    ):
        m, dtype = self.model, self.x.dtype.type

        def ordered(op_type, a, b):
            return (b, a) if op_type in flips else (a, b)

        d, exact = self.given, oracle.widen(self.x)
        if centres:
            d = m.Sub(*ordered("Sub", d, m.reduce("ReduceMean", d, [-1], keepdims=keeps[0])))
            exact = np.subtract(*ordered("Sub", exact, exact.mean(-1, keepdims=bool(keeps[0]))))
        mean = m.reduce("ReduceMean", m.Pow(d, dtype(power)), [-1], keepdims=keeps[1])
        operand = m.input(np.array(eps, dtype)) if eps_form == "input" else dtype(eps)
        root = m.Sqrt(m.Add(operand, mean) if eps_form == "first" else m.Add(mean, operand))
        exact_root = np.sqrt((exact**power).mean(-1, keepdims=bool(keeps[1])) + dtype(eps))
        y = m.Mul(m.Div(*ordered("Div", d, root)), weight.astype(dtype))
        exact = np.divide(*ordered("Div", exact, exact_root)) * weight.astype(dtype)
        if not centres:
            return y, exact
        return m.Add(y, bias.astype(dtype)), exact + bias.astype(dtype)


def assert_close(actual, exact):
    tolerance = {2: 1e-2, 4: 2e-5, 8: 1e-13}[actual.itemsize]
    assert actual.shape == exact.shape
    np.testing.assert_allclose(actual, exact.astype(np.float64), rtol=tolerance, atol=tolerance)


def saving_options(path):
    options = quiet_options()
    options.optimized_model_filepath = str(path)
    return options


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def open_saved(model, folder):
    plugin.InferenceSession(model, saving_options(folder / "saved.onnx"))
    return plugin.InferenceSession(folder / "saved.onnx", quiet_options())


def unfused():
    return plugin.register(quiet_options(), fuse=False)


OPENERS = {
    "default": lambda model, _: plugin.InferenceSession(model, quiet_options()),
    "registered": lambda model, _: onnxruntime.InferenceSession(
        model, plugin.register(quiet_options())
    ),
    "unfused": lambda model, _: plugin.InferenceSession(model, unfused()),
    "registered unfused": lambda model, _: onnxruntime.InferenceSession(model, unfused()),
    "other passes disabled": lambda model, _: plugin.InferenceSession(
        model, quiet_options(), disabled_optimizers=["GeluFusionL1"]
    ),
    "saved": open_saved,
}
LOOKALIKES = {
    "a fourth power": {"power": 4},
    "no axes kept": {"keeps": (0, 0)},
    "the mean's axis not kept": {"keeps": (0, 1)},
    "the variance's axis not kept": {"keeps": (1, 0)},
    "x taken from the mean": {"flips": ["Sub"]},
    "the root on top": {"flips": ["Div"]},
    "eps first": {"eps_form": "first"},
    "eps an input": {"eps_form": "input"},
    "an eps for each row": {"eps": random(4, 1) ** 2},
    "an eps of a higher rank": {"eps": EPS.reshape(1, 1, 1, 1)},
    "a negative eps": {"eps": -1e-3},
    "float64": {"x": CUBE.astype(np.float64)},
    "float16": {"x": CUBE.astype(np.float16)},
    "an enlarging scale": {"x": random(4, 4, 1)},
    "an enlarging scale, undeclared": {"x": random(4, 4, 1), "declared": "dynamic"},
    "a scale of a higher rank": {"weight": random(2, 1, 1, 4)},
    "a scale and a bias of one element": {"weight": random(1), "bias": random(1, seed=1)},
    "one row": {"x": random(4)},
}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("case", LOOKALIKES)
def test_a_session_gives_what_the_graph_says(opset, centres, case, tmp_path):
    form = dict(LOOKALIKES[case])
    written = Written(opset, form.pop("x", CUBE), form.pop("declared", "static"))
    y, exact = written.norm(centres, **form)
    for opener in OPENERS.values():
        session = opener(written.model.serialize(y), tmp_path)
        assert_close(session.run(None, written.model.feed)[0], exact)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("opener", OPENERS)
def test_a_true_norm_excuses_no_false_one(opset, opener, tmp_path):
    written = Written(opset)
    true = written.norm()
    written.given, written.x = written.model.Neg(written.given), -written.x
    names, exact = zip(true, written.norm(power=4), strict=True)
    session = OPENERS[opener](written.model.serialize(*names), tmp_path)
    for pair in zip(session.run(None, written.model.feed), exact, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("source", [np.int32, np.float64])
def test_a_cast_that_changes_x_stays(opener, source, tmp_path):
    # The Cast rounds these to multiples of 8, whose means float32 holds exactly.
    x = np.array([[1, 7], [-1, 17]]) + 2**25 + 64
    written = Written(18, x.astype(source))
    written.given = written.model.Cast(written.given, to=element_type(np.float32))
    written.x = written.x.astype(np.float32)
    y, exact = written.norm(weight=WEIGHT[:2], bias=BIAS[:2])
    session = OPENERS[opener](written.model.serialize(y), tmp_path)
    assert_close(session.run(None, written.model.feed)[0], exact)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("axis", [1, 2])
def test_a_norm_that_is_left_becomes_no_skip_form(opener, axis, tmp_path):
    model, other, eps = Model(), random(4, 4, 4, seed=1), -(2.0**-10)
    total = model.Add(model.input(CUBE, "static"), model.input(other, "static"))
    y = model.LayerNormalization(total, WEIGHT, BIAS, axis=axis, epsilon=eps)
    (actual,) = OPENERS[opener](model.serialize(y), tmp_path).run(None, model.feed)
    exact = oracle.layer_norm(CUBE + other, WEIGHT, BIAS, axis=tuple(range(axis, 3)), eps=eps)[0]
    assert_close(actual, exact.value)


@pytest.mark.parametrize(
    ("opset", "centres", "fused"),
    [
        (13, True, "LayerNormalization"),
        (18, True, "LayerNormalization"),
        (13, False, "SimplifiedLayerNormalization"),
        (18, False, "SimplifiedLayerNormalization"),
    ],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_without_groups_the_runtime_fuses_a_true_norm(opset, centres, fused, is_file, tmp_path):
    written = Written(opset, declared=[None, None, 4])
    y, exact = written.norm(centres)
    (path := tmp_path / "model.onnx").write_bytes(written.model.serialize(y))
    options = saving_options(tmp_path / "saved.onnx")
    session = plugin.InferenceSession(path if is_file else path.read_bytes(), options)
    assert operators_in(tmp_path / "saved.onnx") == [fused]
    assert taken_operators(session) == ([[fused]] if centres and opset == 18 else [])
    assert_close(session.run(None, written.model.feed)[0], exact)


def test_a_session_may_record_no_assignment():
    written, options = Written(18), quiet_options()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "0")
    y, exact = written.norm(power=4)
    session = plugin.InferenceSession(written.model.serialize(y), options)
    assert_close(session.run(None, written.model.feed)[0], exact)


def test_a_compiled_model_gets_a_true_norm_too(tmp_path):
    written, options = Written(18), quiet_options()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(tmp_path / "compiled.onnx"))
    session = plugin.InferenceSession(written.model.serialize(written.norm()[0]), options)
    assert taken_operators(session) == [["LayerNormalization"]]


@pytest.mark.parametrize("place", ["entry", "keyword", "both"])
def test_the_users_disabled_passes_stay_disabled(place, tmp_path):
    written = Written(18)
    y = written.model.Neg(written.model.Identity(written.norm()[0]))
    passes = ["LayerNormFusionL1", "EliminateIdentity"]
    split = {"entry": 2, "keyword": 0, "both": 1}[place]
    options = saving_options(tmp_path / "saved.onnx")
    options.add_session_config_entry(DISABLED, ";".join(passes[:split]))
    plugin.InferenceSession(
        written.model.serialize(y), plugin.register(options), disabled_optimizers=passes[split:]
    )
    assert {"Identity", "Sub"} <= set(operators_in(tmp_path / "saved.onnx"))


def test_the_command_shows_where_the_runtime_alone_differs(tmp_path, capsys):
    written = Written(18)
    y, exact = written.norm(power=4)
    (tmp_path / "model.onnx").write_bytes(written.model.serialize(y))
    np.savez(tmp_path / "inputs.npz", **written.model.feed)
    arguments = [tmp_path / "model.onnx", "--inputs", tmp_path / "inputs.npz", "--seconds", 0.005]
    assert main(["onnx", *map(str, arguments)]) == 0
    reported = capsys.readouterr().out.split(f"Largest difference in {y}: ")[1].split(",")[0]
    stock_error = np.abs(written.model.run_stock(y)[0] - exact).max()
    assert float(reported) == pytest.approx(float(stock_error), rel=0.01, abs=1e-5)
