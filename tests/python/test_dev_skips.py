"""./dev test sees every skipped test, so that CI can refuse those that don't need a GPU."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

skips = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts" / "skips.py"))


def test_skips_are_read_from_pytest(tmp_path):
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent_package')")
    (tmp_path / "test_case.py").write_text(
        "import pytest\ndef test_passes(): pass\ndef test_gpu(): pytest.skip('needs a GPU: none')"
    )
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=r.xml"], cwd=tmp_path, check=True)
    found = skips.from_pytest(tmp_path / "r.xml")
    assert found["test_case", "needs a GPU: none"] == 1
    ((place, reason),) = skips.avoidable(found)
    assert place == "test_module"
    assert reason.startswith("could not import 'absent_package'")


def test_skips_are_read_from_ctest_even_without_a_reason(tmp_path):
    report = tmp_path / "ctest.xml"
    report.write_text(
        """<testsuite>
        <testcase name="suite" status="run"><system-out>a.cpp:7: Skipped
needs a GPU: none
[  PASSED  ] 5 tests.
[  SKIPPED ] 3 tests.</system-out></testcase>
        <testcase name="package" status="notrun"><system-out>needs a tool</system-out></testcase>
        </testsuite>"""
    )
    found = skips.from_ctest(report)
    assert found["C++", "needs a GPU: none"] == 1
    assert skips.avoidable(found) == {
        ("C++", "no reason given"): 2,
        ("package", "needs a tool"): 1,
    }
