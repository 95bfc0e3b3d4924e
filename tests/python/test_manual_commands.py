"""The manual's shell lines, the commands in its prose, and its CMake snippet.

A command that would build the library, fetch packages or take minutes is checked but not run.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from manual import ROOT, SPANS, blocks_in
from native_library import require_shared_library
from needs import lack_package

import normkit
from normkit import _cli

SHELL_LINES = [
    replace(block, line=block.line + offset, code=line)
    for block in blocks_in("sh")
    for offset, line in enumerate(block.code.splitlines())
]
# Brackets mark a summary of the usage, and `normkit onnx` alone is only the command's name.
IN_PROSE = [span for span in SPANS if re.fullmatch(r"(\./dev|normkit \S+) [^[]+", span.code)]
BUILDS_OR_TESTS = r"cmake -S |(\w+=\S+ )?pytest"
tested_lines = set()


def commands(pattern):
    chosen = [line for line in SHELL_LINES + IN_PROSE if re.match(pattern, line.code)]
    assert chosen, f"no command of the manual starts with {pattern}"
    tested_lines.update(chosen)
    return chosen


def for_each(pattern):
    return pytest.mark.parametrize("line", commands(pattern), ids=str)


def words_of(line):
    return shlex.split(line.code, comments=True)


def run_shell(code, folder, environment):
    command = ["bash", "-euc", code]
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_every_command_for_users_has_a_test_of_its_own():
    """Those that build or test normkit get only the next test, since ./dev does their work."""
    others = [line for line in SHELL_LINES + IN_PROSE if line not in tested_lines]
    for_users = [line for line in others if line.page != "docs/development.md"]
    assert [line for line in for_users if not re.match(BUILDS_OR_TESTS, line.code)] == []


@pytest.mark.parametrize("line", SHELL_LINES, ids=str)
def test_a_line_is_valid_and_names_what_exists(line):
    subprocess.run(["bash", "-nc", line.code], check=True)
    for path in re.findall(r"(?<= )(?:docs|examples|js|python|scripts|tests)/\S+", line.code):
        assert (ROOT / path).exists()
    for option in re.findall(r"-D(NORMKIT_\w+)=", line.code):
        assert re.search(rf"(option|set)\({option} ", (ROOT / "CMakeLists.txt").read_text())


@for_each("normkit info")
def test_normkit_info(line, capsys):
    assert _cli.main(words_of(line)[1:]) == 0
    assert normkit.__version__ in capsys.readouterr().out


@for_each("normkit explain")
def test_normkit_explain(line, capsys):
    words = words_of(line)[1:]
    assert _cli.make_parser().parse_args(words).command == "explain"
    assert _cli.main([*words, "--device=cpu", "--model="]) == 0
    assert "workspace" in capsys.readouterr().out


@for_each(r"(normkit|\./dev) bench(?!-)")
def test_a_benchmark_has_workloads(line, capsys):
    assert _cli.main([*words_of(line)[1:], "--list"]) == 0
    assert capsys.readouterr().out


@for_each("normkit (sweep|accuracy)")
def test_a_long_comparison_takes_its_arguments(line):
    _, command, *options = words_of(line)
    assert _cli.make_parser().parse_args([command, *options]).command == command


@for_each("normkit onnx --workloads")
def test_normkit_onnx_takes_the_workloads(line):
    assert _cli.make_parser().parse_args(words_of(line)[1:]).workloads


@for_each("normkit onnx model.onnx")
def test_normkit_onnx_measures_a_model(line, tmp_path, monkeypatch, capsys):
    from onnx_models import Model, random

    model = Model()
    x = model.input(random(8, 16), ["batch_size", 16])
    y = model.LayerNormalization(x, model.input(random(16), "static"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model.serialize(y))
    np.savez("inputs.npz", input1=random(16))
    assert _cli.main([*words_of(line)[1:], "--seconds", "0.005"]) == 0
    assert "1 × LayerNormalization" in capsys.readouterr().out


@for_each(r"\./dev ")
def test_dev_takes_its_arguments(line, monkeypatch, script):
    class ParsedError(Exception):
        pass

    def stop():
        raise ParsedError

    monkeypatch.setattr(script("environment"), "activate", stop)
    monkeypatch.setattr(sys, "argv", words_of(line))
    with pytest.raises(ParsedError):
        script("main").main()


@for_each(r"(\w+=\S+ )?pip install")
def test_pip_is_given_the_project_or_an_extra(line):
    project = (ROOT / "pyproject.toml").read_text()
    table = project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]
    assert words_of(line)[-1] in [".", *(f".[{name}]" for name in re.findall(r"(\w+) = ", table))]


@for_each("npm install")
def test_npm_is_given_the_tarball(line):
    package = json.loads((ROOT / "js/package.json").read_text())
    # Without the dot, npm takes it for a repository on GitHub.
    assert words_of(line)[2:] == [f"./dist/{package['name']}-{package['version']}.tgz"]


@for_each("cargo add")
def test_cargo_is_given_the_crate_and_its_features(line):
    *_, path, _, features = words_of(line)
    manifest = (ROOT / path.removeprefix("CHECKOUT/") / "Cargo.toml").read_text()
    assert features.split(",") == re.findall(r'(\w+) = \["dep:', manifest)


@for_each("cargo run")
def test_cargo_is_given_an_example(line):
    assert (ROOT / f"rust/normkit/examples/{words_of(line)[-1]}.rs").exists()


(INSTALL,) = commands("cmake --install")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user who has installed this build into their home."""
    home, build = tmp_path_factory.mktemp("home"), require_shared_library().parents[1]
    if not (shutil.which("cmake") and (build / "CMakeCache.txt").exists()):
        lack_package("CMake and the library's build folder")
    (home / "build").symlink_to(build)
    environment = os.environ | {"HOME": str(home)}
    run_shell(INSTALL.code, home, environment)
    (libraries,) = home.glob(".local/lib*")
    return environment | {
        "CMAKE_PREFIX_PATH": str(libraries.parent),
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "LD_LIBRARY_PATH": str(libraries),
    }


@for_each(r"(cc|c\+\+) ")
def test_a_program_is_linked_through_pkg_config(line, installed, tmp_path):
    if not shutil.which("pkg-config"):
        lack_package("pkg-config")
    for suffix in (".c", ".cpp"):
        shutil.copy(ROOT / f"examples/layer_norm{suffix}", tmp_path / f"app{suffix}")
    assert "3.2071" in run_shell(f"{line.code}\n./a.out", tmp_path, installed)


@pytest.mark.parametrize("block", blocks_in("cmake"), ids=str)
def test_a_program_is_linked_through_cmake(block, installed, tmp_path):
    shutil.copy(ROOT / "examples/layer_norm.c", tmp_path / "app.c")
    project = "cmake_minimum_required(VERSION 3.24)\nproject(app C)\nadd_executable(app app.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(project + block.code)
    assert "3.2071" in run_shell("cmake . && cmake --build . && ./app", tmp_path, installed)
