"""Recognizes the RMSNorm that a model spells out itself, by what its code computes.

A name proves nothing, and a trial on numbers misses whatever hides behind a branch. So `forward`
must be free of branches and use only a few known names. It is then run on symbols, and the formula
that comes out must be one of those below.
"""

import dis
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_EPS_NAMES = frozenset({"eps", "epsilon", "variance_epsilon"})
_HELPER = "_norm"
_KNOWN_NAMES = _EPS_NAMES | {_HELPER, "weight", "torch", "float32", "dtype"}
_KNOWN_NAMES |= {"float", "to", "type_as", "pow", "square", "mean", "rsqrt"}


@dataclass(frozen=True)
class Spelling:
    """How a class's RMSNorm over the last axis differs from the others'."""

    eps_name: str
    weight_offset: float
    #: Whether the result has the wider of x's and the weight's types, rather than x's.
    promotes: bool


@dataclass(frozen=True)
class _Symbol:
    """A tensor, a dtype or eps, as the formula that gave it. Equal formulas compare equal."""

    operator: str
    operands: tuple[object, ...] = ()

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: object, arguments: tuple[Any, ...], options: Any = None
    ) -> Any:
        return getattr(cls, function.__name__)(*arguments, **(options or {}))

    def _commuting(self, operator: str, other: object) -> "_Symbol":
        operands = (self, float(other) if type(other) is int else other)
        return _Symbol(operator, tuple(sorted(operands, key=repr)))

    def __add__(self, other: object) -> "_Symbol":
        return self._commuting("+", other)

    def __mul__(self, other: object) -> "_Symbol":
        return self._commuting("*", other)

    __radd__, __rmul__ = __add__, __mul__

    def pow(self, exponent: object) -> "_Symbol":
        return self * self if exponent == 2 else _Symbol("pow", (self, exponent))

    __pow__ = pow

    def square(self) -> "_Symbol":
        return self * self

    def mean(self, dim: object, keepdim: object = False) -> "_Symbol":
        return _Symbol("mean", (self, dim, keepdim))

    def rsqrt(self) -> "_Symbol":
        return _Symbol("rsqrt", (self,))

    @property
    def dtype(self) -> "_Symbol":
        return _Symbol("dtype", (self,))

    def to(self, dtype: object) -> "_Symbol":
        return _Symbol("to", (self, dtype))

    def type_as(self, other: "_Symbol") -> "_Symbol":
        return self.to(other.dtype)

    def float(self) -> "_Symbol":
        return self.to(torch.float32)


_X, _WEIGHT = _Symbol("x"), _Symbol("weight")


def _known_formulas() -> dict[_Symbol, Spelling]:
    formulas = {}
    for eps in _EPS_NAMES:
        wide = _X.float()
        normalized = wide * (wide.square().mean(-1, True) + _Symbol(eps)).rsqrt()
        llama = _WEIGHT * normalized.type_as(_X)
        gemma = (normalized * (_WEIGHT.float() + 1)).type_as(_X)
        formulas[llama] = Spelling(eps, 0.0, promotes=True)
        formulas[gemma] = Spelling(eps, 1.0, promotes=False)
        for weight in (_WEIGHT, _WEIGHT.float()):  # OLMo 2's, which rounds only at the end.
            formulas[(normalized * weight).type_as(_X)] = Spelling(eps, 0.0, promotes=False)
    return formulas


_FORMULAS = _known_formulas()


def _is_plain_arithmetic(function: Callable[..., Any]) -> bool:
    if not isinstance(function, types.FunctionType) or function.__closure__:
        return False
    code = function.__code__
    if (
        not _KNOWN_NAMES.issuperset(code.co_names)
        or function.__defaults__
        or function.__kwdefaults__
    ):
        return False
    if any(isinstance(constant, types.CodeType) for constant in code.co_consts):
        return False
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return False
        if step.opname in ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"):
            return False
        if step.opname == "LOAD_GLOBAL" and function.__globals__.get(step.argval) is not torch:
            return False
    return True


def rms_spelling(kind: type[Any]) -> Spelling | None:
    """Return how a module class spells RMSNorm, or None if it may compute anything else."""
    forward = kind.forward
    if not _is_plain_arithmetic(forward) or forward.__code__.co_argcount != 2:
        return None
    module = types.SimpleNamespace(weight=_WEIGHT, **{name: _Symbol(name) for name in _EPS_NAMES})
    if _HELPER in forward.__code__.co_names:
        helper: Any = getattr(kind, _HELPER, None)
        if not _is_plain_arithmetic(helper) or _HELPER in helper.__code__.co_names:
            return None
        setattr(module, _HELPER, types.MethodType(helper, module))
    try:
        return _FORMULAS.get(forward(module, _X))
    except (AttributeError, TypeError):  # It does something that the symbols don't.
        return None
