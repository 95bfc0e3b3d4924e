"""Workloads of a norm with its neighbours.

A workload's `neighbours` may have these members:

| member | meaning |
| --- | --- |
| `x_scale`, `scale`, `shift` | `for_each_sample`, `dtype`, `row`, `offset`, `activation` |
| `residual` | its type, if that isn't x's. y has x's |
| `weight` | null for no weight or bias, or "grouped" for a weight along x's last two axes |
| `activation`, `weight_offset` | normkit's keywords |
| `rope` | `interleaved`, and the tables' length as `positions` if those index them |
| `quantize` | `dtype`, `block`, `keep`, and `column_major` for the scales of `out=` |
| `row` | x is a view, whose first axis has this stride |
| `in_place` | `out=` is x |
"""
