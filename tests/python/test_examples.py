"""The Python examples that need nothing but NumPy."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_split_row_is_normalized_as_a_whole_one(capsys):
    runpy.run_path(str(EXAMPLES / "split_row.py"), run_name="__main__")
    label, difference = capsys.readouterr().out.splitlines()[-1].split(": ")
    assert label == "Largest difference from layer_norm"
    # Both results are within 1e-6 of their scale, which is about 6 at most.
    assert float(difference) < 1.2e-5
