"""JAX's arrays are immutable, and work only outside its transformations."""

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


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_tracers_are_refused(transform):
    transformed = getattr(jax, transform)(lambda x: normkit.layer_norm(x).sum())
    with pytest.raises(TypeError, match="layer_norm: x is a JAX tracer"):
        transformed(jax.numpy.ones((2, 4)))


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


def test_narrowed_results_and_sharded_input_are_refused():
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

        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
        rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
        with pytest.raises(ValueError, match="layer_norm: x lies on 2 devices"):
            normkit.layer_norm(jax.device_put(x, rows))
    """)
