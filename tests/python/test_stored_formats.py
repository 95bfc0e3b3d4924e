"""What normkit 0.1 wrote still loads, and gives the right results."""

import json
import re
from xml.etree import ElementTree

import pytest
import stored_model
from manual import ROOT
from needs import lack_package
from torch_cases import assert_within_rounding, results_and_gradients, torch

import normkit.torch as nt
from normkit import _cli

FOLDER = ROOT / "tests/data/format-1"

# PyTorch's loader uses parts of PyTorch that are deprecated, and buffers that are read-only.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:The given buffer is not writable"
)


def assert_trains_as_pytorchs(model, device):
    exact = stored_model.build().double()
    exact.load_state_dict(model.state_dict())
    x = torch.randn(stored_model.INPUT_SHAPE, dtype=torch.float32)
    found = results_and_gradients(model.to(device), [x.to(device, copy=True).requires_grad_()])
    expected = results_and_gradients(exact, [x.double().requires_grad_()])
    for name, buffer in exact.named_buffers():
        if buffer.is_floating_point():
            found.append(model.get_buffer(name))
            expected.append(buffer)
    assert_within_rounding(found, expected)


def test_a_pickled_model_loads(torch_device):
    model = torch.load(FOLDER / "pickled.pt", weights_only=False)
    assert_trains_as_pytorchs(model, torch_device)
    assert len(nt.unpatch(model).replaced) == len(model)
    assert list(map(type, model)) == list(map(type, stored_model.build()))


def test_an_exported_program_loads(torch_device):
    if torch.__version__ < (2, 9):
        lack_package("PyTorch 2.9 or newer, since older ones have another archive format")
    from torch.export.passes import move_to_device_pass

    program = torch.export.load(FOLDER / "exported.pt2")
    called = {str(node.target) for node in program.graph.nodes}
    assert {name.split(".")[1] for name in called if name.startswith("normkit.")} == {
        *("layer_norm", "rms_norm", "group_norm", "instance_norm", "lrn"),
        *("batch_norm", "batch_norm_training", "moments"),
    }
    assert_trains_as_pytorchs(move_to_device_pass(program, torch_device).module(), torch_device)


def test_the_operators_keep_their_schemas():
    for schema in (FOLDER / "schemas.txt").read_text().splitlines():
        present = torch._C._get_schema(schema.partition("(")[0], "")
        # Only trailing arguments that have a default may have been added.
        assert re.sub(r"(, \S+ \w+=[^,)]+)+\) -> ", ") -> ", str(present)) == schema


def test_a_sweep_loads_and_is_charted(tmp_path, capsys):
    path, chart = FOLDER / "sweep.json", tmp_path / "sweep.svg"
    status = _cli.main(["sweep", "--load", str(path), "--chart", str(chart)])
    report = capsys.readouterr().out
    assert status == int("Faults:" in report)

    (series,) = json.loads(path.read_text())["series"]
    speeds = series["of_copy"]["normkit"]
    row = next(line for line in report.splitlines() if "float32, last axis" in line)
    _, widths, _, _, slowest_width, *_ = (cell.strip() for cell in row.strip("| ").split("|"))
    assert (int(widths), slowest_width) == (len(speeds), min(speeds, key=speeds.get))
    lines = ElementTree.parse(chart).findall(".//{*}polyline")
    points = sorted(len(line.get("points").split()) for line in lines)
    assert points == sorted(map(len, series["of_copy"].values()))
