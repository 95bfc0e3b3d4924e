"""The operators under JAX's transformations. The adapter hands a call over when it meets a tracer.

`staging` puts its arguments in one form, and binds the primitive of `primitives`. That becomes one
custom call (`lowering`), on each device's part of the arrays (`sharding`). `derivatives` and
`batching` have its rules, and `formulas` whatever the kernels don't compute.
"""

from normkit._jax import batching, derivatives, lowering  # noqa: F401 (they register rules)
from normkit._jax.staging import stage as stage
