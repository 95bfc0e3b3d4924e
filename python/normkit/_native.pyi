from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, final

import numpy as np
import numpy.typing as npt

from normkit._typing import Stream

__version__: str

_Function: TypeAlias = Callable[..., Any]

@final
class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def numpy(self, *, stream: Stream | None = None) -> npt.NDArray[Any]: ...
    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Recording:
    def __enter__(self) -> Recording: ...
    def __exit__(self, error_type: object, error: object, traceback: object, /) -> None: ...

def asarray(a: object, kind: str, index: int, stream: object, /) -> Array: ...
def empty_like(like: Array, /) -> Array: ...
def empty_on_host(operation: str, shape: tuple[int, ...], dtype: str, /) -> Array: ...

# The operators take their inputs and options in the order of `OPERATORS`, and then `return_stats`,
# `out` and `stream`. They check their arguments; `_operators` has the precise signatures.
lp_normalize: _Function
layer_norm: _Function
lrn: _Function
normalize: _Function
moments: _Function
merge_moments: _Function
rms_norm: _Function
add_layer_norm: _Function
add_rms_norm: _Function
group_norm: _Function
instance_norm: _Function
batch_norm: _Function
mean_variance_normalize: _Function

# The gradients take x (or the sum), dy, their other inputs, their options, an argument for each
# result, and the stream. A result's argument is True for a new array, an array to write into, or
# None or False for None in its place; left out, it takes no place. A new `dweight` or `dbias` is
# like its parameter or, without one, has x's dtype and the shape of the normalized axes or the
# channels. A new `g_sum` or `gx_sum` is float64.
lp_normalize_backward: _Function
lrn_backward: _Function
layer_norm_backward: _Function
rms_norm_backward: _Function
add_layer_norm_backward: _Function
add_rms_norm_backward: _Function
group_norm_backward: _Function
instance_norm_backward: _Function
batch_norm_backward: _Function
normalize_backward: _Function

#: Each operator's inputs, options and outputs, with their defaults, or `...` for a required one.
OPERATORS: dict[str, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]]

#: The same for each operator's extras, which are keywords. An option counts only beside its tensor,
#: and `values_dtype` turns quantizing on, with `keep` and `out`. An `Operand`, `rope` and
#: `quantize` each stand for several. A gradient's extra results come after its others.
EXTRAS: dict[str, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]]

#: Each takes its operator's arguments, with an `Explainer` as the stream, and checks them. It
#: returns the options as they were read, and each result's shape and dtype.
DESCRIBERS: dict[str, Callable[..., tuple[dict[str, Any], dict[str, tuple[tuple[int, ...], str]]]]]

#: A capsule for each of XLA's platforms. It is missing from a build without jaxlib.
XLA_HANDLERS: dict[str, object]

#: As `return_stats`: float64 statistics.
IN_FLOAT64: object

# An operator with these parameters, and with fixed arguments. A gradient may have the parameter
# "wanted": a list of the arguments for its last results.
def bind(operation: str, names: Iterable[str], fixed: dict[str, object], /) -> _Function: ...

# An operator with these parameters, of which so many are required and so many may be positional.
def publish(
    operation: str, names: Iterable[str], required: int, positional: int, doc: str, /
) -> _Function: ...

#: In the place of a stream, this has a call explained rather than run.
@final
class Explainer:
    def __init__(self, kind: str, index: int, model: str, /) -> None: ...
    def describe(self) -> tuple[str, str, list[tuple[str, str, int, bool]], int, str]: ...

#: In the place of a stream: PyTorch's current stream on CUDA, and its threads on the CPU.
AS_PYTORCH: object

#: The kinds of device on which a norm over channels saves its statistics for the backward pass.
TORCH_SAVING_DEVICES: list[str]

# Whether nothing records, traces or intercepts a call on these.
def torch_is_direct(*tensors: object) -> bool: ...

# Quick answers for ordinary tensors. False calls for a closer look.
def torch_is_plainly_stored(tensor: object, /) -> bool: ...
def torch_are_plain_floats(first: object, /, *others: object) -> bool: ...
def torch_are_plainly_writable(
    running_mean: object, running_var: object, x: object, weight: object, bias: object, /
) -> bool: ...

# As `bind`, for whole calls of `normkit.torch`. The function returns None for an unusual one.
def torch_direct_route(
    operation: str, names: Iterable[str], convention: dict[str, object], /, *recorders: object
) -> _Function: ...

# As `bind`, with gradients. The function returns None if PyTorch's dispatcher must see the call.
def torch_operator_route(
    operation: str, fixed: dict[str, object], recorder: object, /
) -> _Function: ...

# As `bind`, for a registered operator, whose saved statistics are one tensor.
def torch_kernel(
    operation: str, names: Iterable[str], fixed: dict[str, object], /
) -> _Function: ...
def run_onnx_node(op_type: str, /, *arguments: object) -> object: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def instruction_sets() -> list[str]: ...
def set_instruction_set(name: str, /) -> None: ...
def get_instruction_set() -> str: ...
def synchronize_webgpu() -> None: ...
def set_wgpu_library_path(path: bytes, /) -> None: ...
def backends() -> list[tuple[str, list[tuple[str, str, int]], str]]: ...
