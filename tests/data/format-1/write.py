"""Wrote the files beside it, with normkit 0.1.0 (commit ff52f9e) and PyTorch 2.16.

They show that what users have stored still loads, so never write them again: a new format gets a
new folder. It needs that build of the package, and `tests/python`, on `PYTHONPATH`.
"""

from pathlib import Path

import stored_model
import torch

import normkit.torch
from normkit import _cli

FOLDER = Path(__file__).parent


def main() -> None:
    torch.manual_seed(0)
    model = stored_model.build()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    assert not normkit.torch.patch(model).left
    torch.save(model, FOLDER / "pickled.pt")

    program = torch.export.export(model, (torch.randn(stored_model.INPUT_SHAPE),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    torch.export.save(program, FOLDER / "exported.pt2")

    names = [name for name in torch._C._dispatch_get_all_op_names() if "normkit::" in name]
    schemas = sorted(str(torch._C._get_schema(name, "")) for name in names)
    (FOLDER / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))

    sweep = "sweep --dtype float32 --axis last --mebibytes 1 --seconds 1e-4 --threads 1"
    _cli.main([*sweep.split(), "--peers", "torch,liger", "--json", str(FOLDER / "sweep.json")])


if __name__ == "__main__":
    main()
