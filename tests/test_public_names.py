"""Checks that every released name, parameter and flag still exists, as recorded by released/write_fixtures.py."""

import inspect
import json
import pkgutil

import pytest

from tests.storage.released.write_fixtures import describe_parameters
from tests.support import ROOT
from tfpipe.cli.commands import COMMANDS

RECORDS = [
    record for path in ROOT.glob("tests/storage/released/*/interface.json") for record in json.loads(path.read_text())
]


def get_positional_names(parameters):
    return [name for name, parameter_kind, _ in parameters if parameter_kind != "KEYWORD_ONLY"]


@pytest.mark.parametrize("record", [x for x in RECORDS if "name" in x], ids=lambda record: record["name"])
def test_released_name_keeps_its_parameters(record):
    value = pkgutil.resolve_name(record["name"])
    actual, expected = describe_parameters(value), record["parameters"]
    defaults = {name: default for name, _, default in actual}
    assert {name: defaults[name] for name, _, _ in expected} == {name: default for name, _, default in expected}
    expected_order = get_positional_names(expected)
    assert get_positional_names(actual)[: len(expected_order)] == expected_order
    if actual:  # Unlike describe_parameters, this evaluates the annotations, as an editor or a notebook does.
        assert inspect.signature(value).parameters.keys() >= defaults.keys()


@pytest.mark.parametrize("record", [x for x in RECORDS if "command" in x], ids=lambda record: record["command"])
def test_released_command_keeps_its_flags(record):
    assert set(record["flags"]) <= set(COMMANDS[record["command"]].options.get_defaults())
