"""PyTorch's own sample inputs for its norms, against PyTorch in float64.

Importing them changes global settings of PyTorch and Hypothesis, so this file runs itself in a
process of its own.
"""

import copy
import itertools
import subprocess
import sys
import types
import unittest
from functools import partial

import pytest
from torch_cases import F, pattern_like, torch

import normkit.torch as nt

FUNCTIONS = ["layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm"]
FUNCTIONS += ["local_response_norm", "normalize"]
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
#: The quick run takes each sample in one type, and the types in turn.
QUICK, ALL = "quick", "all"


@pytest.mark.parametrize("extent", [QUICK, pytest.param(ALL, marks=pytest.mark.slow)])
def test_results_and_two_derivatives_are_pytorchs(torch_device, extent):
    finished = subprocess.run(
        [sys.executable, __file__, torch_device, extent], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr


def derivatives(y, leaves):
    """y, its gradients, and those of a penalty on them."""
    dy = pattern_like(y).requires_grad_()
    first = torch.autograd.grad(y, leaves, dy, create_graph=True, materialize_grads=True)
    penalty = sum((each * pattern_like(each, 3)).sum() for each in first) + dy.sum() * 0
    return [y, *first, *torch.autograd.grad(penalty, [*leaves, dy], materialize_grads=True)]


def assert_close(found, exact, dtype):
    """Within the gradients' tolerance of the largest value, and the rounding of a narrow type."""
    for place, (one, other) in enumerate(zip(found, exact, strict=True)):
        assert one.dtype == (dtype if one.is_floating_point() else other.dtype)
        tolerance = {2: torch.finfo(dtype).eps, 4: 1e-5, 8: 1e-13}[dtype.itemsize]
        largest = max(float(other.detach().abs().max()) if other.numel() else 0, 1)
        torch.testing.assert_close(
            one.cpu().double(),
            other.double(),
            rtol=0,
            atol=tolerance * largest,
            msg=lambda text, place=place: f"result {place}: {text}",
        )


def widened(value):
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().to("cpu", torch.float64, copy=True).requires_grad_(value.requires_grad)


def check_function(name, sample, dtype):
    arguments, keywords = (sample.input, *sample.args), dict(sample.kwargs)
    # normkit refuses these, so the rest of such a sample is tried with another value.
    for key, is_taken, other in (("p", lambda p: p in (1, 2), 1), ("eps", lambda e: e >= 0, 0.5)):
        if keywords.get(key) is not None and not is_taken(keywords[key]):
            with pytest.raises(ValueError, match=f"^{name}: {key} is"):
                getattr(nt, name)(*arguments, **keywords)
            keywords[key] = other
    wide = list(map(widened, arguments)), {key: widened(each) for key, each in keywords.items()}
    if name == "rms_norm" and len(arguments) < 4 and keywords.get("eps") is None:
        wide[1]["eps"] = nt._conventions.DEFAULT_RMS_EPS[dtype]

    def outcome(functions, arguments, keywords):
        tensors = [each for each in (*arguments, *keywords.values()) if torch.is_tensor(each)]
        y = getattr(functions, name)(*arguments, **keywords)
        leaves = [each for each in tensors if each.requires_grad]
        return derivatives(y, leaves) + [each for each in tensors if not each.requires_grad]

    assert_close(outcome(nt, arguments, keywords), outcome(F, *wide), dtype)


def check_module(info, sample, training, device, dtype):
    made = sample.constructor_input
    own = info.module_cls(*made.args, **made.kwargs).to(device, dtype).train(training)
    with torch.no_grad():
        for parameter in own.parameters():
            parameter.uniform_(-2, 2)
    theirs = copy.deepcopy(own).to("cpu", torch.float64)
    if isinstance(own, torch.nn.RMSNorm) and own.eps is None:
        theirs.eps = nt._conventions.DEFAULT_RMS_EPS[dtype]
    assert nt.patch(own).replaced

    def outcome(module, x):
        return [*derivatives(module(x), [x, *module.parameters()]), *module.buffers()]

    x = sample.forward_input.args[0].detach().requires_grad_()
    assert_close(outcome(own, x), outcome(theirs, widened(x)), dtype)


def check_refusal(name, sample):
    with pytest.raises((TypeError, ValueError)):
        getattr(nt, name)(sample.input, *sample.args, **sample.kwargs)


def checks(device, dtype):
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    functions = [
        (name, info) for name in FUNCTIONS for info in op_db if info.op is getattr(F, name)
    ]
    assert {name for name, _ in functions} == set(FUNCTIONS)
    for name, info in functions:
        for sample in info.reference_inputs(device, dtype, requires_grad=True):
            yield f"{name} {sample.summary()}", partial(check_function, name, sample, dtype)
        for error in info.error_inputs(device) if info.error_inputs_func else ():
            sample = error.sample_input
            if sample.input.numel():  # normkit takes any empty input.
                yield f"{name} refusing {sample.summary()}", partial(check_refusal, name, sample)
    modules = [info for info in module_db if info.module_cls.__name__ in nt.__all__]
    assert len(modules) >= 10
    for info, training in itertools.product(modules, (False, True)):
        for sample in info.module_inputs_func(info, device, dtype, False, training):
            label = f"{info.name} {sample.desc} training={training}"
            yield label, partial(check_module, info, sample, training, device, dtype)


def main(device, extent):
    # PyTorch's test classes derive from this package's, which the samples don't use.
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))
    torch.set_num_threads(1)
    failures = []
    for turn, dtype in enumerate(DTYPES):
        torch.manual_seed(turn)
        listed = checks(device, dtype)
        for label, check in listed if extent == ALL else itertools.islice(listed, turn, None, 4):
            try:
                check()
            except (Exception, pytest.fail.Exception) as error:
                failures.append(f"{label}, {dtype}: {error!r}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
