"""The types in normkit's signatures, written without importing any array library."""

from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from normkit._native import Recording


class AnyArray(Protocol):
    """A NumPy, PyTorch, CuPy, JAX or normkit array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...


class _ProtocolStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _LibraryStream(Protocol):
    """A stream of PyTorch or CuPy, whose older releases lack `__cuda_stream__`."""

    def wait_event(self, event: Any, /) -> object: ...


ArrayT = TypeVar("ArrayT", bound=AnyArray)
Axis: TypeAlias = int | tuple[int, ...]
Stream: TypeAlias = int | _ProtocolStream | _LibraryStream | Recording
Activation: TypeAlias = Literal[
    "silu", "sigmoid", "tanh", "relu", "leaky_relu", "gelu", "gelu_tanh"
]
