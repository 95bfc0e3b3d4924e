"""`normkit.bench.oracle`, loaded apart from normkit: the JavaScript cases need no build of that."""

import importlib.util
import sys
from pathlib import Path

_SOURCE = Path(__file__).parents[2] / "python/normkit/bench/oracle/__init__.py"
_spec = importlib.util.spec_from_file_location(__name__, _SOURCE)
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
