"""The Python signatures and stubs agree with the table of operators."""

import inspect
import pickle
import re
from typing import get_args

import numpy as np
import oracle
import pytest
from manual import ROOT

import normkit
from normkit import _native, _typing

FORWARD = [name for name in _native.OPERATORS if not name.endswith("_backward")]
# The other extras are members of an Operand, a Rope or a Quantize.
OWN_KEYWORDS = ("x_scale", "scale", "shift", "running_mean", "running_variance", "momentum")
KEYWORD_OF = {"cos": "rope", "values": "quantize"} | {own: own for own in OWN_KEYWORDS}
X = np.ones((2, 8), np.float32)


@pytest.mark.parametrize("name", FORWARD)
def test_an_operator_has_the_tables_arguments(name):
    inputs, options, outputs = _native.OPERATORS[name]
    expected = inputs | options
    extra_inputs, extra_options, extra_outputs = _native.EXTRAS[name]
    for extra, default in (extra_inputs | extra_options | extra_outputs).items():
        if extra in KEYWORD_OF:
            expected[KEYWORD_OF[extra]] = default
    if None in outputs.values():
        expected["return_stats"] = False
    if "out" in outputs:
        expected["out"] = None
    expected["stream"] = None

    function = getattr(normkit, name)
    parameters = inspect.signature(function).parameters.values()
    assert {p.name: ... if p.default is p.empty else p.default for p in parameters} == expected
    assert set(re.findall(r"(?m)^ {4}(\w+): ", inspect.getdoc(function))) == set(expected)
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_stub_names_what_the_module_has():
    stub = (ROOT / "python/normkit/_native.pyi").read_text(encoding="utf-8")
    named = set(re.findall(r"(?m)^(?:def |class )?([A-Za-z]\w*)[(:]", stub))
    assert named == {name for name in vars(_native) if not name.startswith("_")}


def test_the_typed_activations_are_the_tables():
    with pytest.raises(ValueError, match="activation is '', but must be None, ") as caught:
        normkit.rms_norm(X, activation="")
    listed = re.findall(r"'(\w+)'", str(caught.value))
    assert listed == list(get_args(_typing.Activation)) == list(oracle.ACTIVATIONS)


def test_a_call_must_fit_the_signature():
    with pytest.raises(TypeError, match="rms_norm has no argument named 'bias'"):
        normkit.rms_norm(X, bias=X)
    with pytest.raises(TypeError, match="rms_norm takes at most 2 positional arguments"):
        normkit.rms_norm(X, None, -1)
    with pytest.raises(TypeError, match="rms_norm has two values for 'weight'"):
        normkit.rms_norm(X, None, weight=X)
    with pytest.raises(TypeError, match="group_norm needs the argument 'groups'"):
        normkit.group_norm(X, eps=1)
    with pytest.raises(ValueError, match="lrn_backward: dx is None, but must be True or an array"):
        _native.lrn_backward(X, X, 3)
