"""The PyTorch adapter. The extension module bypasses it for ordinary tensors."""

import contextlib
import math

import torch
import torch.utils.dlpack
from torch.autograd import forward_ad

ARRAY_TYPE = torch.Tensor
IS_IMMUTABLE = False
MUST_WAIT = False

_LEGACY_STREAMS = (0, 1)

# PyTorch is retiring torch.jit.trace, and this may go with it.
tracing_state = getattr(torch._C, "_get_tracing_state", lambda: None)


class OutOfMemoryError(MemoryError, torch.cuda.OutOfMemoryError):  # type: ignore[misc]
    """A MemoryError that code written for PyTorch's own error also catches."""


def export(subject: str, tensor: torch.Tensor) -> object:
    """Return a DLPack capsule, if the tensor's memory holds all that there is to it."""
    require_within_storage(subject, tensor)
    _require_plain_memory(subject, tensor)
    if tensor.is_neg():
        raise ValueError(f"{subject} is a lazily negated view; pass its resolve_neg()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{subject} requires a gradient, but this call computes none; "
            "run it under torch.no_grad(), or detach() the tensor"
        )
    if torch._C._is_fwd_grad_enabled() and forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"{subject} carries a forward-mode gradient, but this call computes none; "
            "detach() the tensor"
        )
    if tracing_state() is not None:
        raise TypeError(f"{subject} is being traced, but torch.jit.trace can't record this call")
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)  # Older releases export no fp8.
    return torch.utils.dlpack.to_dlpack(tensor)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the storage of a strided tensor, unless it only stands for one that has memory."""
    if _is_wrapper(tensor) or tensor.is_meta or tensor.is_nested or tensor._is_zerotensor():
        return None
    try:
        storage = tensor.untyped_storage()
        storage.data_ptr()
    except RuntimeError:
        return None
    return storage


def require_within_storage(subject: str, tensor: torch.Tensor) -> None:
    """Refuse a tensor whose storage was freed or shrunk, as sharding and offloading do."""
    storage = storage_of(tensor)
    if storage is None or 0 in tensor.shape:
        return
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((length - 1) * stride for length, stride in steps)
    if (needed := (last + 1) * tensor.element_size()) > storage.nbytes():
        raise ValueError(
            f"{subject} has a storage of {storage.nbytes()} bytes, but its elements need {needed}; "
            "the storage was freed or shrunk"
        )


def _is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _require_plain_memory(subject: str, tensor: torch.Tensor) -> None:
    if _is_wrapper(tensor):
        kind = f"a {type(tensor).__name__}"
    elif tensor.is_nested:
        kind = "a nested tensor"
    elif tensor.is_quantized:
        kind = "a quantized tensor"
    elif tensor.layout != torch.strided:
        kind = f"a tensor with layout {tensor.layout}"
    elif tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{subject} is on device {tensor.device}, but must be on cpu or cuda")
    elif not _has_memory(tensor):
        kind = "a tensor with no memory of its own (as inside torch.func transforms)"
    else:
        return
    raise TypeError(f"{subject} is {kind}, but must be an ordinary strided tensor")


def _has_memory(tensor: torch.Tensor) -> bool:
    storage = storage_of(tensor)
    return storage is not None and bool(storage.data_ptr() or not tensor.numel())


def empty(
    operation: str,
    like: torch.Tensor,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: str,
    stream: int | None,
) -> torch.Tensor:
    """Return a new tensor from PyTorch's allocator."""
    if not hasattr(torch, dtype):
        raise TypeError(f"{operation}: the result has dtype {dtype}, which this PyTorch lacks")
    device = like.device
    try:
        with contextlib.nullcontext() if stream is None else _use_stream(stream, device):
            return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
    except RuntimeError as error:
        # The CPU allocator has no exception class of its own.
        if isinstance(error, torch.cuda.OutOfMemoryError) or "CPUAllocator" in str(error):
            raise OutOfMemoryError(
                f"{operation}: no memory on {device} for a result of {math.prod(shape)} elements"
            ) from error
        raise


def _use_stream(handle: int, device: torch.device) -> torch.cuda.StreamContext:
    # A cached block is safe only on the stream that it was allocated for.
    if handle in _LEGACY_STREAMS:
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(handle, device))


def has_float64() -> bool:
    """Return True: PyTorch has it on the CPU and CUDA alike."""
    return True


def current_stream(device_index: int) -> int:
    """Return the handle of PyTorch's current stream on a device."""
    handle: int = torch.cuda.current_stream(device_index).cuda_stream
    return handle
