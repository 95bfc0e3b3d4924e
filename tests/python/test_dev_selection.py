"""What `./dev test` builds for a filter, and what `./dev lint` checks for a change."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("cpp *lrn*", ("avx2",)),
        ("cpp *baseline_lrn*", ("baseline",)),
        ("cpp *avx512_lrn*", ("avx512", "avx2")),
        ("cpp WebGpu.*:*cuda*", ("avx2", "cuda", "webgpu")),
        ("cpp Rows.*-*webgpu*", ("avx2",)),
        ("cpp *lrn* --with cuda --with baseline", ("baseline", "cuda")),
        ("python tests/python/test_onnxruntime_nodes.py", ("avx2", "onnxruntime")),
        ("python -k cuda and not webgpu", ("avx2", "cuda")),
        ("python -k not (cuda or webgpu)", ("avx2",)),
    ],
)
def test_a_filter_builds_only_what_it_names(script, monkeypatch, arguments, expected):
    class BuildingError(Exception):
        pass

    def stop(chosen, *, tests):
        raise BuildingError(chosen, tests)

    monkeypatch.setattr(script("environment"), "activate", lambda: None)
    monkeypatch.setattr(script("parts"), "runnable_instruction_sets", lambda: ("avx2", "baseline"))
    monkeypatch.setattr(script("build"), "partial", stop)
    monkeypatch.setattr("sys.argv", ["dev", "test", *arguments.split()])
    with pytest.raises(BuildingError) as building:
        script("main").main()
    assert building.value.args == (expected, arguments.startswith("cpp"))


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"a/other.cpp"}, {"a/other.cpp"}),
        ({"a/deep.hpp"}, {"a/direct.cpp"}),
        ({"a/deep.hpp", "a/by_way_of.cpp"}, {"a/by_way_of.cpp"}),
        ({"b/deep.hpp"}, {"b/namesake.cpp"}),
        ({"a/unused.hpp", "README.md"}, set()),
    ],
)
def test_a_changed_header_is_linted_through_one_source(
    script, monkeypatch, tmp_path, changed, expected
):
    headers = {"a/deep.hpp": "near.hpp", "a/near.hpp": "deep.hpp"}
    headers |= {"a/unused.hpp": "vector", "b/deep.hpp": "vector"}
    sources = {"a/by_way_of.cpp": "near.hpp", "a/direct.cpp": "deep.hpp"}
    sources |= {"a/other.cpp": "vector", "b/namesake.cpp": "deep.hpp"}
    for file, included in (headers | sources).items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(f'#include "{included}"\n')
    monkeypatch.setattr(script("changes"), "ROOT", tmp_path)
    assert script("changes").includers(changed, [*headers], [*sources]) == expected
