"""Decimal marks in --value_field. The sample data is model-written."""

import pytest

from tests.support import write_lines
from tfpipe import Error


@pytest.fixture
def build_values(build, tmp_path):
    def run_build(cells, **options):
        path = write_lines(tmp_path / "t.csv", ["t;v", *(f"text {i};{cell}" for i, cell in enumerate(cells))])
        return build(path, text_field="t", value_field="v", shuffle=False, **options).column("value").tolist()

    return run_build


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "-0,25", "3", "1,125", "2,5E2"], {}, [1.5, -0.25, 3, 1.125, 250]),
        (["0,125", "1,250"], {}, [0.125, 1.25]),
        (["1.250", "2"], {}, [1.25, 2]),
        (["1,5", "n/a", "+2,5"], {"on_invalid": "skip"}, [1.5, 2.5]),
        (["1,250", "2"], {"decimal_mark": "comma"}, [1.25, 2]),
        (["1,250", "1.5", "1,234,567.5", "1,00,000"], {"decimal_mark": "point"}, [1250, 1.5, 1234567.5, 100000]),
        (["1.250", "1.234,5", "1\xa0000,5"], {"decimal_mark": "comma"}, [1250, 1234.5, 1000.5]),
    ],
)
def test_value_decimal_mark(build_values, cells, options, expected):
    assert build_values(cells, **options) == expected


@pytest.mark.parametrize("on_invalid", ["error", "skip"])
@pytest.mark.parametrize(
    ("other", "ambiguous"),
    [("1.5", "1,234"), ("7", "1,234"), ("1.234", "1,5"), ("1,5", "1.234,5"), ("1.5", "1,234.5"), ("1,5", "1 234,5")],
)
def test_value_ambiguous_raises(build_values, other, ambiguous, on_invalid):
    with pytest.raises(Error, match=f"t.csv, row 3: the value '{ambiguous}'.*decimal_mark="):
        build_values([other, other, ambiguous], on_invalid=on_invalid)


def test_value_contradicting_decimal_mark_raises(build_values):
    with pytest.raises(Error, match="row 2: the value '1.5' is not a number"):
        build_values(["1,5", "1.5"], decimal_mark="comma")
