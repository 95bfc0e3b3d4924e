from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, final

import numpy as np
import numpy.typing as npt

from normkit._typing import ArrayT, Stream

__version__: str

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

# The operators check their arguments themselves; `_operators` has the precise signatures.
def lp_normalize(x: ArrayT, /, *arguments: object) -> ArrayT: ...
def layer_norm(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def lrn(x: ArrayT, /, *arguments: object) -> ArrayT: ...
def normalize(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def moments(x: ArrayT, /, *arguments: object) -> tuple[ArrayT, ArrayT]: ...
def merge_moments(means: ArrayT, /, *arguments: object) -> tuple[ArrayT, ArrayT]: ...
def rms_norm(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def add_layer_norm(
    x: ArrayT, /, *arguments: object
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
def add_rms_norm(
    x: ArrayT, /, *arguments: object
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT]: ...
def group_norm(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def instance_norm(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def batch_norm(x: ArrayT, /, *arguments: object) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def batch_norm_with_moments(x: ArrayT, /, *arguments: object) -> tuple[ArrayT, ArrayT, ArrayT]: ...
def mean_variance_normalize(x: ArrayT, /, *arguments: object) -> ArrayT: ...

# The gradients, as in normkit/backward.hpp. The results are of x's library, on its device.
# Each result has an argument of its own: True for a new array, an array to write into, or None or
# False to leave it out, which gives None in its place. A new `dweight` or `dbias` is like the
# weight or, without one, has x's dtype and the shape of the normalized axes or the channels. A new
# `g_sum` or `gx_sum` is float64.
_Wanted: TypeAlias = ArrayT | bool | None
_Axis: TypeAlias = int | Sequence[int]
_Two: TypeAlias = tuple[ArrayT | None, ArrayT | None]
_Three: TypeAlias = tuple[ArrayT | None, ArrayT | None, ArrayT | None]

def lp_normalize_backward(
    dy: ArrayT,
    x: ArrayT,
    p: float,
    axis: _Axis,
    eps: float,
    dx: ArrayT | Literal[True],
    stream: object,
    /,
) -> ArrayT: ...
def lrn_backward(
    dy: ArrayT,
    x: ArrayT,
    size: int,
    alpha: float,
    beta: float,
    bias: float,
    axis: int,
    even_window: str,
    dx: ArrayT | Literal[True],
    stream: object,
    /,
) -> ArrayT: ...
def layer_norm_backward(
    dy: ArrayT,
    x: ArrayT,
    weight: ArrayT | None,
    axis: _Axis,
    eps: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Three[ArrayT]: ...
def rms_norm_backward(
    dy: ArrayT,
    x: ArrayT,
    weight: ArrayT | None,
    axis: _Axis,
    eps: float,
    weight_offset: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Two[ArrayT]: ...
def add_layer_norm_backward(
    dy: ArrayT,
    dsum: ArrayT | None,
    sum: ArrayT,
    weight: ArrayT | None,
    axis: _Axis,
    eps: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Three[ArrayT]: ...
def add_rms_norm_backward(
    dy: ArrayT,
    dsum: ArrayT | None,
    sum: ArrayT,
    weight: ArrayT | None,
    axis: _Axis,
    eps: float,
    weight_offset: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Two[ArrayT]: ...
def group_norm_backward(
    dy: ArrayT,
    x: ArrayT,
    groups: int,
    weight: ArrayT | None,
    bias: ArrayT | None,
    eps: float,
    activation: str | None,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Three[ArrayT]: ...
def instance_norm_backward(
    dy: ArrayT,
    x: ArrayT,
    weight: ArrayT | None,
    eps: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Three[ArrayT]: ...
def batch_norm_backward(
    dy: ArrayT,
    x: ArrayT,
    mean: ArrayT | None,
    variance: ArrayT | None,
    weight: ArrayT | None,
    eps: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    stream: object,
    /,
) -> _Three[ArrayT]: ...
def normalize_backward(
    dy: ArrayT,
    x: ArrayT,
    mean: ArrayT,
    variance: ArrayT,
    weight: ArrayT | None,
    g_mean: ArrayT | None,
    gx_mean: ArrayT | None,
    axis: _Axis,
    eps: float,
    dx: _Wanted[ArrayT],
    dweight: _Wanted[ArrayT],
    dbias: _Wanted[ArrayT],
    g_sum: _Wanted[ArrayT],
    gx_sum: _Wanted[ArrayT],
    stream: object,
    /,
) -> tuple[ArrayT | None, ArrayT | None, ArrayT | None, ArrayT | None, ArrayT | None]: ...

#: In the place of a stream: PyTorch's current stream on CUDA, and its threads on the CPU.
AS_PYTORCH: object

# What a call with these arguments has to go through.
TORCH_DIRECT: int
TORCH_AUTOGRAD: int
TORCH_DISPATCHER: int

def torch_route(*arguments: object) -> int: ...

# Quick answers for ordinary tensors. False calls for a closer look.
def torch_is_plainly_stored(tensor: object, /) -> bool: ...
def torch_are_plain_floats(first: object, /, *others: object) -> bool: ...
def torch_are_plainly_writable(
    running_mean: object, running_var: object, x: object, weight: object, bias: object, /
) -> bool: ...

# Whole calls of `normkit.torch`, with its arguments. They return None for any but an ordinary one.
def torch_layer_norm(*arguments: object) -> Any: ...
def torch_rms_norm(*arguments: object) -> Any: ...
def torch_last_axis_rms_norm(*arguments: object) -> Any: ...
def torch_add_layer_norm(*arguments: object) -> Any: ...
def torch_add_rms_norm(*arguments: object) -> Any: ...
def torch_group_norm(*arguments: object) -> Any: ...
def torch_batch_norm(*arguments: object) -> Any: ...
def torch_batch_norm_training(*arguments: object) -> Any: ...
def torch_update_running(*arguments: object) -> Any: ...
def run_onnx_node(op_type: str, /, *arguments: object) -> object: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def instruction_sets() -> list[str]: ...
def set_instruction_set(name: str, /) -> None: ...
def get_instruction_set() -> str: ...
def synchronize_webgpu() -> None: ...
def set_wgpu_library_path(path: bytes, /) -> None: ...
def backends() -> list[tuple[str, list[tuple[str, str, int]], str]]: ...
