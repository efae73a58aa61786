"""A program written against the manual of a release keeps working. Additions are allowed."""

import json
from pathlib import Path

import pytest
from released import contract

import capskit

RELEASES = sorted((Path(__file__).parents[1] / "golden").glob("release-*"))
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
# The changelog gives the upgrade step for each.
CHANGED_DEFAULTS = {("capskit.routing.EMRouting", "batch_norm"): "True"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request):
    return json.loads((request.param / "interface.json").read_text())


def accepts_every_old_call(old, new):
    """Parameters keep their names, positions and defaults, and new ones are optional."""
    positional = [each[0] for each in old if each[1] in BY_POSITION]
    today = {name: (kind, default) for name, kind, default in new}
    added = today.keys() - {each[0] for each in old}
    return (
        [each[0] for each in new[: len(positional)]] == positional
        and all(name in today and today[name][0] == kind for name, kind, _ in old)
        and all(default in (None, today[name][1]) for name, _, default in old)
        and all(today[name][1] is not None or "VAR" in today[name][0] for name in added)
    )


def test_the_comparison_of_signatures_notices_breaks():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert accepts_every_old_call([a], [a, b])
    for broken in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert not accepts_every_old_call([a, b], broken)


def test_python_names_and_signatures():
    """Only the latest record is limited to what the manual showed."""
    documented = json.loads((RELEASES[-1] / "interface.json").read_text())["python"]
    today = contract.python_names()
    assert not documented.keys() - today.keys()
    for (name, key), default in CHANGED_DEFAULTS.items():
        [parameter] = [each for each in documented[name] if each[0] == key]
        step = f"{name.rpartition('.')[2]}({key}={parameter[2]})"
        assert step in (contract.ROOT / "CHANGELOG.md").read_text()
        parameter[2] = default
    for name, old in documented.items():
        assert old is None or accepts_every_old_call(old, today[name]), name


def test_flags(released):
    today = contract.flags()
    for command, old in released["flags"].items():
        assert {flag: today[command].get(flag) for flag in old} == old, command
        assert not [flag for flag, new in today[command].items() if new["required"] > (flag in old)]


def test_names_and_set_keys(released):
    info = capskit.info()
    for key, names in released["names"].items():
        assert set(names) <= set(info[key])
    for model, keys in released["model_settings"].items():
        assert set(keys) <= set(info["models"][model]), model
    shape = {"input_shape": (1, 8, 8), "num_classes": 2}
    for routing, keys in released["routing_settings"].items():
        usual = capskit.create_model("compact", **shape, routing=routing).config.routing
        settings = {key: getattr(usual, key) for key in keys}
        again = capskit.create_model("compact", **shape, routing=routing, **settings)
        assert again.config.routing == usual


@pytest.mark.parametrize("group", contract.JSON_COMMANDS)
def test_json_keys(group, released):
    contract.write_data()
    for line in contract.JSON_COMMANDS[group]:
        assert not set(released["json_keys"][line]) - contract.json_keys(line), line
