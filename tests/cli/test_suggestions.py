import pytest

from tfpipe import Error
from tfpipe.builder.options import BuildOptions
from tfpipe.cli import flags

PARSERS = {
    "flag": lambda name: flags.parse_arguments(BuildOptions, [f"--{name}=x"]),
    "keyword": lambda name: BuildOptions.from_keywords(**{name: "x"}),
}


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lable_field", "label_field"),
        ("label_feild", "label_field"),
        ("tag_field", "tags_field"),
        ("output_dri", "output_dir"),
        ("output-dir", "output_dir"),
        ("Dedupe", "dedupe"),
        ("label", "label_field"),
    ],
)
def test_suggest_typo(parser, name, expected):
    with pytest.raises(Error, match=rf"Did you mean (--)?{expected}\?"):
        PARSERS[parser](name)


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize("name", ["author_field", "path_field", "date_field", "max_count", "sep_token", "cache_dir"])
def test_suggest_ignores_shared_suffix(parser, name):
    with pytest.raises(Error, match=rf"There is no (flag --|option ){name}\.$"):
        PARSERS[parser](name)
