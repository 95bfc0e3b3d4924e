"""`torch.compile(model, backend="normkit")`: normkit takes the norms, and Inductor the rest."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import CompileContext
from torch._subclasses import FakeTensor

from normkit.torch._inductor import why_inductor_wins
from normkit.torch._nodes import example
from normkit.torch._patch import PatchReport
from normkit.torch._rewriting import Objection, rewrite


class CompilerBackend:
    """A back end for `torch.compile` that gives each norm, with its neighbours, to normkit.

    Args:
        compiler: The back end that gets the rewritten graph, or its name.
    """

    def __init__(self, compiler: str | Callable[..., Any] = "inductor") -> None:
        self.compiler = compiler
        self.__name__ = "normkit"  # For Dynamo's logs.
        #: The norms so far, by their graph's name in Dynamo's logs, their module and their node.
        self.report = PatchReport()

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
        from torch._dynamo import lookup_backend  # Slow to import.

        objection = None
        if self.compiler == "inductor":
            from torch._inductor import list_mode_options

            mode, options = settings.pop("mode", None) or "default", settings.pop("options", {})
            settings["config_patches"] = list_mode_options(mode) | {
                name.replace("-", "_"): value for name, value in options.items()
            }
            objection = why_inductor_wins
        # The body of a checkpoint or of a branch is a graph of its own.
        for name, each in module.named_modules(prefix=str(CompileContext.current_compile_id())):
            if isinstance(each, fx.GraphModule):
                self._rewrite(name, each, objection)
        return lookup_backend(self.compiler)(module, inputs, **settings)

    def _rewrite(self, name: str, module: fx.GraphModule, objection: Objection | None) -> None:
        values = map(example, module.graph.nodes)
        fake = next((each for each in values if isinstance(each, FakeTensor)), None)
        if fake is None:
            return
        with fake.fake_mode, enable_python_dispatcher():
            outcome = rewrite(module.graph, objection=objection)
        module.recompile()
        for node, call in outcome.taken.items():
            self.report.replaced[_place(name, node)] = call
        for node, reason in outcome.left.items():
            self.report.left[_place(name, node)] = reason


def _place(graph: str, node: fx.Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    names = re.findall(r"\w+", paths[-1])[2:] if paths else []  # After L['self'].
    path = ".".join(name for name in names if name not in ("_modules", "__dict__"))
    return f"{graph}:{path}:{node.name}"


#: What `backend="normkit"` means.
compiler_backend = CompilerBackend()
