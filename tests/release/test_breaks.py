"""The comparisons let additions pass, and catch each kind of break."""

import argparse
import ast
from dataclasses import make_dataclass
from typing import NamedTuple

import pytest

from scripts.pin_release.__main__ import main
from scripts.pin_release.flags import read_help
from scripts.pin_release.lerobot import written_parameters
from scripts.pin_release.members import describe_kind, describe_member
from scripts.pin_release.names import describe_name
from scripts.pin_release.outputs import json_keys
from tests.release.breaks import interface_breaks, value_breaks
from tests.release.pins import RELEASES

SIGNATURE = "a, b=1, *, c=2, **more"


def imported(signature):
    namespace = {}
    exec(f"def function({signature}): pass", namespace)
    return describe_name(namespace["function"])


def parsed(signature):
    (function,) = ast.parse(f"def function({signature}): pass").body
    return {"parameters": written_parameters(function.args)}


@pytest.mark.parametrize("describe", [imported, parsed])
@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (SIGNATURE, "a: int, b: int = 1, *, c: int = 2, **others", None),
        (SIGNATURE, "a, b=1, d=0, *, e=0, c=2, **more", None),
        (SIGNATURE, "a=0, b=1, c=2, **more", None),
        ("a, /", "renamed", None),
        (SIGNATURE, "a, *, c=2, **more", "b is gone"),
        (SIGNATURE, "a, b=1, *, renamed=2, **more", "c is gone"),
        (SIGNATURE, "a, /, b=1, *, c=2, **more", "a is gone"),
        (SIGNATURE, "a, b=1, *, c=2", "arguments more are gone"),
        (SIGNATURE, "a, b=3, *, c=2, **more", "default of b"),
        (SIGNATURE, "a, b=1, *, c, **more", "default of c"),
        ("a=None", "a", "default of a"),
        ("a, b", "b, a", "a is no longer at position 0"),
        (SIGNATURE, "a, d=0, b=1, *, c=2, **more", "b is no longer at position 1"),
        (SIGNATURE, "a, *, b=1, c=2, **more", "b is no longer at position 1"),
        (SIGNATURE, "a, b=1, *, c=2, d, **more", "d is new and required"),
        ("a, *rest", "a, b=1, *rest", "b takes the first of *rest"),
    ],
)
def test_signatures(describe, old, new, fault):
    found = interface_breaks(describe(old), describe(new))
    assert found == [] if fault is None else fault in found[0]


def described(*bases, **changes):
    members = {
        "size": property(lambda self: 1),
        "on_cut": property(lambda self: 1, lambda self, value: None),
        "load": classmethod(lambda cls, path: None),
        "run": lambda self, fast=False: None,
        "__len__": lambda self: 1,
    }
    members = {name: member for name, member in (members | changes).items() if member}
    return described_instance(type("Subject", bases, members)(), members)


def described_instance(instance, names=()):
    members = {name: describe_member(instance, name) for name in names}
    return members | {"class": describe_kind(type(instance))}


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"added": lambda self: None}, None),
        ({"size": 1, "on_cut": 1}, None),
        ({"size": None}, "size is gone"),
        ({"__len__": None}, "__len__ is gone"),
        ({"size": lambda self: 1}, "size.readable"),
        ({"on_cut": property(lambda self: 1)}, "on_cut.settable"),
        ({"load": lambda self, path: None}, "load.on_class"),
        ({"run": 1}, "not callable"),
        ({"run": lambda self, fast=True: None}, "default of fast"),
    ],
)
def test_members(changes, fault):
    found = interface_breaks(described(), described(**changes))
    assert found == [] if fault is None else fault in found[0]


def test_kinds_of_class():
    class Pair(NamedTuple):
        a: int = 0
        b: int = 0

    class Triple(NamedTuple):
        a: int = 0
        b: int = 0
        c: int = 0

    for old, new, fault in [
        (described(ValueError), described(Exception), "lacks ValueError"),
        (described_instance(Pair()), described_instance(Triple()), "unpacks_to"),
        (described_instance(make_dataclass("Data", [])()), described(), "dataclass"),
    ]:
        (found,) = interface_breaks(old, new)
        assert fault in found


def helped(**changes):
    arguments = {
        "data": {"metavar": "DATA"},
        "--out": {"required": True},
        "--mode": {"choices": ["a", "b"], "help": "how (default: the first)"},
        "--column": {"nargs": "+", "help": "which"},
        "--seed": {"help": "which sample (default: 0)"},
        "--each": {"action": "store_true"},
    } | {name if name.islower() else f"--{name.lower()}": value for name, value in changes.items()}
    parser = argparse.ArgumentParser(
        "verb", formatter_class=lambda prog: argparse.HelpFormatter(prog, width=10_000)
    )
    for name, settings in arguments.items():
        if settings is not None:
            parser.add_argument(name, **settings)
    return read_help(parser.format_help())


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"NEW": {}, "extra": {"metavar": "EXTRA", "nargs": "?"}}, None),
        ({"OUT": {}}, None),
        ({"MODE": {"choices": ["c", "b", "a"], "help": "reworded (default: a)"}}, None),
        ({"EACH": None}, "--each is gone"),
        ({"EACH": {}}, "--each.takes"),
        ({"COLUMN": {}}, "--column.takes"),
        ({"COLUMN": {"nargs": "+", "required": True}}, "--column.required"),
        ({"MODE": {"choices": ["a"], "help": "how (default: the first)"}}, "choices lacks b"),
        ({"SEED": {"help": "which sample (default: 1)"}}, "--seed.default"),
        ({"NEW": {"required": True}}, "--new is new and required"),
        ({"extra": {"metavar": "EXTRA"}}, "operands"),
        ({"data": None}, "operands"),
    ],
)
def test_flags(changes, fault):
    found = interface_breaks(helped(), helped(**changes))
    assert found == [] if fault is None else fault in found[0]


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ({"tracks": [{"ids": 2.5, "new": 1}], "new": None}, None),
        ({"tracks": [{"size": 2}]}, "tracks[].ids: number"),
        ({"tracks": [{"ids": "2"}]}, "tracks[].ids: number"),
        ({"tracks": {"ids": 2}}, "tracks[]"),
    ],
)
def test_json_keys(document, fault):
    old, new = ({"keys": [*json_keys(d)]} for d in ({"tracks": [{"ids": 2}]}, document))
    found = interface_breaks(old, new)
    assert found == [] if fault is None else fault in found[0]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"new": 1, "decoded": [[0.5 + 1e-9]], "parts": [{"unit": None, "new": 1}]}, None),
        ({"row": [1, 3]}, "row"),
        ({"row": [1, 2, 3]}, "row"),
        ({"decoded": [[0.500001]]}, "decoded"),
        ({"decoded": [[0.5, 0.5]]}, "decoded"),
        ({"decoded": [[float("nan")]]}, "decoded"),
        ({"parts": [{}]}, "parts[0].unit"),
    ],
)
def test_values(changes, fault):
    pinned = {"row": [1, 2], "decoded": [[0.5]], "parts": [{"unit": None}]}
    found = value_breaks(pinned, pinned | changes)
    assert found == [] if fault is None else fault in found[0]


def test_the_first_release_is_among_those_checked():
    assert "release_1" in [release.name for release in RELEASES]


def test_the_script_never_overwrites_a_fixture(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "never changes" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
