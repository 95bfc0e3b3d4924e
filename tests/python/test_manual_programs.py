"""The C and C++ blocks of the manual, each in a program that gives it data and checks its results.

In manual_programs/, a line `@PAGE: PHRASE@` stands for the block of that page that has the phrase.
"""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest
from manual import ROOT, blocks_in, find_block
from native_library import require_shared_library
from needs import require_gpu, require_package, require_webgpu

TEMPLATES = Path(__file__).with_name("manual_programs")
ON_THE_CPU = ["c.c", "cpp.cpp", "onnx.cpp"]
PLACE_OF_BLOCK = re.compile(r" *@(\S+): (.+)@")
COMPILERS = {
    ".c": (os.environ.get("CC", "cc"), "-std=c99"),
    ".cpp": (os.environ.get("CXX", "c++"), "-std=c++20"),
}


def fill(template):
    """A block's includes go to the top, and messages name the lines of the page or the template."""
    includes, body = [], []
    for number, line in enumerate(template.read_text().splitlines(), 1):
        if place := PLACE_OF_BLOCK.fullmatch(line):
            block = find_block(*place.groups())
            includes += re.findall("(?m)^#include.*", block.code)
            body += [
                f'#line {block.line} "{block.page}"',
                re.sub("(?m)^#include.*", "", block.code),
            ]
        else:
            body += [f'#line {number} "{template.name}"', line]
    return "\n".join([*includes, *body, ""])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    library, folder = require_shared_library(), tmp_path_factory.mktemp("programs")

    @functools.cache
    def build(name, *more):
        source = folder / name
        source.write_text(fill(TEMPLATES / f"{name}.in"))
        program = source.with_suffix("")
        checks = ("-Wall", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}")
        linking = (library, f"-Wl,-rpath,{library.parent}", "-lm", "-pthread", "-o", program)
        subprocess.run([*COMPILERS[source.suffix], *checks, source, *more, *linking], check=True)
        return program

    return build


def assert_passes(*command):
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_every_block_is_in_a_program():
    names = [*ON_THE_CPU, "webgpu.cpp"]
    templates = "".join((TEMPLATES / f"{name}.in").read_text() for name in names)
    used = {find_block(*place) for place in PLACE_OF_BLOCK.findall(templates)}
    assert set(blocks_in("c", "cpp")) == used


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_on_the_cpu(build, name):
    assert_passes(build(name), "cpu")


def test_on_cuda(build):
    require_gpu()
    assert_passes(build("cpp.cpp"), "cuda")


def test_on_webgpu(build, monkeypatch):
    require_webgpu()
    resources = Path(require_package("wgpu").__file__).with_name("resources")
    (wgpu,) = resources.glob("libwgpu_native-release.*")
    # normkit must find the copy that the program is linked to.
    monkeypatch.delenv("NORMKIT_WGPU_LIBRARY", raising=False)
    assert_passes(build("webgpu.cpp", f"-isystem{resources}", wgpu, f"-Wl,-rpath,{resources}"))
