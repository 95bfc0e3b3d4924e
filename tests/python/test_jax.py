"""JAX's concrete arrays. Its tracers are in test_jax_transformations.py."""

import numpy as np
import pytest
from libraries import run_script
from needs import require_package

import normkit

jax = require_package("jax")


def test_out_is_refused():
    immutable, mutable = jax.numpy.ones(4, "float32"), np.ones(4, np.float32)
    for x, out in [(immutable, immutable), (immutable, mutable), (mutable, immutable)]:
        with pytest.raises(TypeError, match=r"lp_normalize: out .* JAX arrays are immutable"):
            normkit.lp_normalize(x, out=out)
    with pytest.raises(TypeError, match=r"add_rms_norm: out\[1\] .* JAX arrays are immutable"):
        normkit.add_rms_norm(mutable, immutable, out=(mutable, immutable))
    assert immutable.tolist() == [1.0] * 4


def test_only_operators_take_tracers():
    with pytest.raises(TypeError, match="asarray: a is a JAX tracer"):
        jax.jit(lambda x: normkit.asarray(x, device="cpu"))(jax.numpy.ones(4))


def test_a_concrete_array_works_inside_jit():
    constant = jax.numpy.ones(4)
    assert jax.jit(lambda x: x + normkit.lp_normalize(constant))(constant).tolist() == [1.5] * 4


def test_pending_input_is_waited_for_and_the_result_is_usable():
    square = jax.numpy.ones((1024, 1024), "float32")
    y = normkit.lp_normalize(square @ square)
    np.testing.assert_allclose(np.asarray(y * 32), 1.0, rtol=1e-6)


def test_random_keys_are_refused():
    with pytest.raises(TypeError, match="layer_norm: x has dtype key"):
        normkit.layer_norm(jax.random.key(0))


def test_results_are_not_narrowed():
    run_script("""
        import os
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import jax, normkit, numpy as np, pytest
        jax.config.update("jax_enable_x64", False)

        x = jax.device_put(np.ones((2, 4), np.float32), jax.devices()[1])
        assert normkit.layer_norm(x).devices() == x.devices()
        assert normkit.moments(x)[0].dtype == np.float32
        with pytest.raises(TypeError, match="moments: .* set jax_enable_x64"):
            normkit.moments(x, dtype="float64")
        assert jax.jit(normkit.moments)(x)[0].dtype == np.float32
        with pytest.raises(TypeError, match="moments: .* set jax_enable_x64"):
            jax.jit(lambda x: normkit.moments(x, dtype="float64"))(x)
    """)
