"""The right results of every operator and its gradients, and the judge of their error bounds.

The operators take normkit's arguments, and return an `Expected` in place of each result, statistics
included. This package imports nothing of normkit, and works without a build of it.
"""

from .activations import ACTIVATIONS as ACTIVATIONS
from .arrays import dtype_of as dtype_of
from .arrays import widen as widen
from .judge import Expected as Expected
from .judge import check_all as check_all
from .operators import *  # noqa: F403
from .prologue import rounded_sum as rounded_sum
from .quantizer import check_quantized as check_quantized
from .quantizer import quantize as quantize
from .quantizer import quantized_errors as quantized_errors
