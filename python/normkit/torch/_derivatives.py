"""What the kernels don't compute: forward mode, and the derivatives of a backward pass.

A norm is y = activation(z), with z = x̂ · weight + bias. Its backward pass is the gradient of Σ dy·y
with respect to x, the weight and the bias. The Hessian of that sum is symmetric, so one product
with it is both the tangent of a backward pass and its gradient.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from normkit.torch import _jacobians
from normkit.torch._activations import ACTIVATIONS
from normkit.torch._jacobians import Groups, Jacobian


class Leaves(NamedTuple):
    """Tangents or gradients of a norm's tensors. None is zero."""

    x: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None


def broadcast_shape(x: Sequence[int], axes: Sequence[int], parameter: Sequence[int]) -> list[int]:
    """Return a parameter's shape at x's rank. It lies along `axes`, or else broadcasts as it is."""
    own = sorted(axis % len(x) for axis in axes)
    if list(parameter) == [x[axis] for axis in own]:
        return [length if axis in own else 1 for axis, length in enumerate(x)]
    return [1] * (len(x) - len(parameter)) + list(parameter)


def require_constant_statistics(operation: str, tangents: Mapping[str, Any]) -> None:
    if tangents.get("mean") is not None or tangents.get("variance") is not None:
        raise ValueError(f"{operation}: a running statistic has a tangent, but can't have one")


def add(*terms: Tensor | None) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _times(one: Tensor | None, other: Tensor | None) -> Tensor | None:
    return None if one is None or other is None else one * other


class Norm:
    """One call of the table's `operation`, from its arguments by name. A fused add's x is its sum.

    `groups` replaces those that the arguments imply.
    """

    def __init__(
        self, operation: str, given: Mapping[str, Any], groups: Groups | None = None
    ) -> None:
        self._x = x = given["x"]
        self._y_dtype = given.get("dtype") or x.dtype
        self._is_by_channel = "axis" not in given
        self._parameter_axes = given.get("axis", (1,))
        self._shape = list(x.shape)
        if operation == "group_norm":
            self._shape[1:2] = given["groups"], x.shape[1] // given["groups"]
            self._parameter_axes = (1, 2)
        self._jacobian = self._find_jacobian(operation, given, groups)

        # LRN's "bias" is its k.
        self._given = Leaves(x, given.get("weight"), given.get("bias") if "eps" in given else None)
        _, self._weight, bias = self._widen(self._given._replace(x=None))
        if self._weight is not None and given.get("weight_offset"):
            self._weight = self._weight + given["weight_offset"]
        self._bias, self._curve = bias, None
        if activation := given.get("activation"):
            self._curve = ACTIVATIONS[activation](self._z(), given["negative_slope"])

    def _find_jacobian(
        self, operation: str, given: Mapping[str, Any], groups: Groups | None
    ) -> Jacobian:
        x = self._x.reshape(self._shape)
        if operation == "lrn":
            options = [given[name] for name in ("size", "alpha", "beta", "bias")]
            return _jacobians.LocalResponse(x, *options)
        if given.get("mean") is not None:
            mean, variance = self._lay_out(given["mean"]), self._lay_out(given["variance"])
            return _jacobians.GivenStatistics(x, mean, variance, given["eps"])
        batch = [0] if operation == "batch_norm" else []
        groups = groups or Groups.along(x, given.get("axis", [*batch, *range(2, x.dim())]))
        if operation == "lp_normalize":
            return _jacobians.lp_norm(x, groups, given["eps"], given["p"])
        return _jacobians.standardization(x, groups, given["eps"], "rms" not in operation)

    def _parameter_shape(self, parameter: Tensor) -> list[int]:
        axes = self._parameter_axes
        own = [self._shape[axis] for axis in axes] if self._is_by_channel else parameter.shape
        return broadcast_shape(self._shape, axes, own)

    def _lay_out(self, parameter: Tensor) -> Tensor:
        return parameter.reshape(self._parameter_shape(parameter))

    def _widen(self, leaves: Leaves) -> Leaves:
        """Return them in the shapes and the type of the arithmetic."""
        dtype = self._jacobian.unit.dtype
        x = None if leaves.x is None else leaves.x.reshape(self._shape).to(dtype)
        return Leaves(x, *[None if p is None else self._lay_out(p).to(dtype) for p in leaves[1:]])

    def _narrow(self, x: Tensor | None, *terms: Tensor | None) -> Leaves:
        """Undo `_widen`, given terms to be summed for each parameter."""
        found = [None if x is None else x.reshape(self._x.shape).to(self._x.dtype)]
        for own, like in zip(terms, self._given[1:], strict=True):
            if own is None or like is None:
                found.append(None)
            else:
                total = own.sum_to_size(self._parameter_shape(like))
                found.append(total.reshape(like.shape).to(like.dtype))
        return Leaves(*found)

    def _weighted(self, values: Any) -> Any:
        return values if self._weight is None else _times(values, self._weight)

    def _z(self) -> Tensor:
        z: Tensor = self._weighted(self._jacobian.unit)
        return z if self._bias is None else z + self._bias

    def _through_activation(self, values: Tensor) -> Tensor:
        return values if self._curve is None else values * self._curve.slope

    def _like_y(self, values: Tensor) -> Tensor:
        return values.expand(self._shape).reshape(self._x.shape).to(self._y_dtype)

    def value(self) -> Tensor:
        return self._like_y(self._z() if self._curve is None else self._curve.value)

    def gradients(self, dy: Tensor) -> Leaves:
        """As the backward kernels give them."""
        jacobian = self._jacobian
        dz = self._through_activation(dy.reshape(self._shape).to(jacobian.unit.dtype))
        return self._narrow(jacobian.pull(self._weighted(dz)), dz * jacobian.unit, dz)

    def tangents(self, along: Leaves, dy: Tensor | None = None) -> tuple[Tensor | None, Leaves]:
        """Return the tangent of y and, if `dy` is given, those of `gradients(dy)`."""
        jacobian, along = self._jacobian, self._widen(along)
        unit = jacobian.unit
        unit_tangent = None if along.x is None else jacobian.push(along.x)
        z_tangent = add(self._weighted(unit_tangent), _times(unit, along.weight), along.bias)
        if z_tangent is None:
            return None, Leaves()
        y_tangent = self._like_y(self._through_activation(z_tangent))
        if dy is None:
            return y_tangent, Leaves()

        dy = dy.reshape(self._shape).to(unit.dtype)
        dz = self._through_activation(dy)
        curvature = None if self._curve is None else self._curve.curvature
        dz_tangent = _times(_times(curvature, z_tangent), dy)
        g_tangent = add(self._weighted(dz_tangent), _times(dz, along.weight))
        dx_tangent = None if g_tangent is None else jacobian.pull(g_tangent)
        if along.x is not None and unit_tangent is not None:
            dx_tangent = add(dx_tangent, jacobian.bend(self._weighted(dz), along.x, unit_tangent))
        weight_terms = None
        if self._weight is not None:
            weight_terms = add(_times(dz_tangent, unit), _times(dz, unit_tangent))
        return y_tangent, self._narrow(dx_tangent, weight_terms, dz_tangent)
