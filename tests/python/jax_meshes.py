"""Sharded arrays. A test runs this as a program, since JAX counts its devices only once."""

import re

import jax
import numpy as np
import oracle
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from libraries import random_array

import normkit

X, DY = (random_array((4, 6, 8), seed=seed) for seed in (0, 1))
WEIGHT, SCALE = random_array((8,), seed=2), random_array((4, 1, 8), seed=3)


def modulated(x, weight, scale):
    return normkit.layer_norm(x, weight, scale=scale)


def by_sample(x, weight, scale):
    return jax.vmap(modulated, (0, None, 0))(x, weight, scale)


def check(function, mesh, spec, *, gathers=False):
    def both_ways(dy, *arrays):
        y, pull = jax.vjp(function, *arrays)
        return y, *pull(jax.sharding.reshard(dy, jax.typeof(y).sharding) if is_explicit else dy)

    is_explicit = bool(mesh.explicit_axes)
    shardings = [NamedSharding(mesh, each) for each in (spec, spec, P(), P(spec[0]))]
    arrays = jax.device_put([DY, X, WEIGHT, SCALE], shardings)
    compiled = jax.jit(both_ways).lower(*arrays).compile()
    y = oracle.layer_norm(X, WEIGHT, scale=SCALE)[0]
    oracle.check_all([y, *y.gradients(DY)], map(np.asarray, compiled(*arrays)))
    assert bool(re.search("all-gather|all-to-all", compiled.as_text())) == gathers


def main():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    rows = P("data", "model")
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2, 2), ("data", "model"), (kind, kind))
        check(modulated, mesh, rows)
        check(modulated, mesh, P("data", None, "model"), gathers=True)
        with jax.set_mesh(mesh):
            check(by_sample, mesh, rows)
            specs = {"in_specs": (rows, P(), P("data")), "out_specs": rows}
            check(jax.shard_map(modulated, **specs), mesh, rows)

        x = jax.device_put(X, NamedSharding(mesh, rows))
        y = normkit.rms_norm(x)
        assert y.sharding.is_equivalent_to(x.sharding, 3)
        oracle.rms_norm(X)[0].check(np.asarray(y))
        results = normkit.batch_norm(x, return_stats=True)
        oracle.check_all(oracle.batch_norm(X), map(np.asarray, results))


if __name__ == "__main__":
    main()
