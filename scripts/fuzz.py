"""./dev fuzz."""

from __future__ import annotations

from collections.abc import Sequence

from scripts import build, toolchains
from scripts.shell import DEV, DevError, announce, status_of

_DEFAULTS = (
    "-max_total_time=60",
    "-timeout=20",
    # A call takes some hundred choices, so inputs that start short would waste the first seconds.
    "-max_len=512",
    "-len_control=0",
    "-use_cmp=0",
    "-verbosity=0",
    "-print_funcs=0",
    "-print_final_stats=1",
)


def fuzz(arguments: Sequence[str]) -> int:
    """`arguments` are libFuzzer's: options, which override the defaults, and inputs to repeat."""
    if not toolchains.clang():
        raise DevError(f"this {toolchains.NO_CLANG}")
    built = build.address_sanitized().compile("normkit_fuzzer")
    corpus = DEV / "fuzz" / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    inputs = (corpus,) if all(each.startswith("-") for each in arguments) else ()
    announce("Fuzzing the C interface and the ONNX nodes")
    program = built.folder / "tests" / "fuzz" / "normkit_fuzzer"
    options = (*_DEFAULTS, f"-artifact_prefix={corpus.parent}/")
    return status_of(program, *options, *arguments, *inputs)
