"""Adapters for the array libraries that normkit accepts but doesn't depend on.

The extension module imports one when it first meets an array of its library, which the user has
therefore imported already. An adapter is a module with these members, unless the library's class
in the extension module stands in for one:

`ARRAY_TYPE`
    What the library's arrays are instances of.
`IS_IMMUTABLE`, `MUST_WAIT`
    Whether `out=` is refused, and whether a call has to wait for its CUDA work.
`export(subject, array)`
    A DLPack capsule of the array, or an error that starts with `subject` ("layer_norm: x").
    If the error has a function `stage(operation, given)`, an operator returns what that does.
`empty(operation, like, shape, strides, dtype, stream)`
    A new array on the device of `like`. Strides count elements, and `dtype` is a name. `stream` is
    the handle of the stream that will write it, or None for the library's current one.
`has_float64()`
    Whether `empty` can make a float64 array at present.
`current_stream(device_index)`
    The handle of the library's current CUDA stream.
"""

import sys

_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}


def library_name(array: object) -> str | None:
    """Return the name of the library that `array` belongs to, if it has an adapter."""
    for name, class_name in _ARRAY_CLASSES.items():
        if isinstance(array, getattr(sys.modules.get(name), class_name, ())):
            return name
    return None
