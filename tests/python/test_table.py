"""The Python signatures and stubs agree with the table of operators."""

import inspect
import re
from typing import get_args

import numpy as np
import oracle
import pytest
from manual import ROOT

import normkit
from normkit import _native, _typing

FORWARD = [name for name in _native.OPERATORS if not name.endswith("_backward")]
X = np.ones((2, 8), np.float32)


@pytest.mark.parametrize("name", FORWARD)
def test_an_operator_has_the_tables_arguments_and_hands_them_on_in_order(name, monkeypatch):
    inputs, options, outputs = _native.OPERATORS[name]
    expected = inputs | options
    if None in outputs.values():
        expected["return_stats"] = False
    if "out" in outputs:
        expected["out"] = None
    expected["stream"] = None

    function = getattr(normkit, name)
    parameters = inspect.signature(function).parameters.values()
    assert {p.name: ... if p.default is p.empty else p.default for p in parameters} == expected
    assert set(re.findall(r"(?m)^ {4}(\w+): ", inspect.getdoc(function))) == set(expected)
    monkeypatch.setattr(_native, name, lambda *arguments: list(arguments))
    assert function(**{each: each for each in expected}) == list(expected)


def test_the_stub_names_what_the_module_has():
    stub = (ROOT / "python/normkit/_native.pyi").read_text(encoding="utf-8")
    named = set(re.findall(r"(?m)^(?:def |class )?([A-Za-z]\w*)[(:]", stub))
    assert named == {name for name in vars(_native) if not name.startswith("_")}


def test_the_typed_activations_are_the_tables():
    with pytest.raises(ValueError, match="activation is '', but must be None, ") as caught:
        normkit.rms_norm(X, activation="")
    listed = re.findall(r"'(\w+)'", str(caught.value))
    assert listed == list(get_args(_typing.Activation)) == list(oracle.ACTIVATIONS)


def test_a_native_function_refuses_arguments_that_the_table_lacks():
    with pytest.raises(TypeError, match="rms_norm has no argument named 'bias'"):
        _native.rms_norm(X, bias=X)
    with pytest.raises(TypeError, match="moments takes at most 4 arguments"):
        _native.moments(X, -1, None, None, None)
    with pytest.raises(TypeError, match="group_norm: groups is None, but must be an integer"):
        _native.group_norm(X)
    with pytest.raises(ValueError, match="lrn_backward: dx is None, but must be True or an array"):
        _native.lrn_backward(X, X, 3)
