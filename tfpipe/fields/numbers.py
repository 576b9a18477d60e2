"""What the fields of numbers share: parsing cells with a decimal point or comma."""

import re
from collections import Counter

import numpy as np

from tfpipe.config.corpus import CorpusOptions
from tfpipe.core.errors import quote_text
from tfpipe.core.kernels import FloatArray
from tfpipe.core.numbers import (
    DECIMAL_PATTERNS,
    GROUPED_PATTERNS,
    match_pattern,
    parse_floats,
    parse_numbers,
    replace_pattern,
)
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldStatistics,
    InvalidValueError,
    TokenizeContext,
    view_as_strings,
)
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.text.splitting.whitespace import strip_whitespace

_NON_FINITE = re.compile(r"[+-]?(inf|infinity|nan)", re.IGNORECASE)


@options_class
class NumberOptions(CorpusOptions):
    help_group = "Classifying and scoring"

    decimal_mark: str | None = option(
        None, "For numbers that are ambiguous or have thousands separators.", choices=("point", "comma")
    )


class NumberBuilder(FieldBuilder):
    """Stores a finite float32 for each document."""

    options: NumberOptions
    noun: str  # For messages.
    _decimal_mark = "point"

    def __init__(self, options: NumberOptions, flag: str, source_field: str) -> None:
        super().__init__(options, ColumnSpec(flag, source_field, parse_numbers=True))

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: strip_whitespace(join_list_cells(cells[self.flag]))}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        texts = join_list_cells(cells[self.flag])
        texts = texts[texts.sizes > 0]
        characters, counts = texts.join(), Counter[str]()
        if (characters == ord(",")).any():
            # 1,5 has a decimal comma, but 1,234 may have a thousands separator.
            has_decimal_comma = match_pattern(texts, DECIMAL_PATTERNS["comma"]) & ~match_pattern(
                texts, GROUPED_PATTERNS["point"]
            )
            counts["decimal_commas"] = int(has_decimal_comma.sum())
            counts["decimal_points"] = int(match_pattern(texts, DECIMAL_PATTERNS["point"]).sum())
        else:  # The patterns are slow, and most columns need none.
            counts["decimal_points"] = int(np.count_nonzero(characters == ord(".")))
        negative_values = parse_floats(replace_pattern(texts[texts.find_prefix(b"-")], ",", "."))
        counts.update(minus_one=int((negative_values == -1).sum()), negative=int((negative_values < 0).sum()))
        return FieldStatistics(len(texts), counts)

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Sets the decimal mark: --decimal_mark, or else a comma if the column has decimal commas and no points."""
        has_only_commas = statistics.counts["decimal_commas"] and not statistics.counts["decimal_points"]
        self._decimal_mark = self.options.decimal_mark or ("comma" if has_only_commas else "point")
        return self

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        """Returns a message for each cell that is not a finite float32, by index.

        Raises:
            InvalidValueError: A number is ambiguous without --decimal_mark. --on_invalid=skip does not skip it.
        """
        texts = join_list_cells(cells[self.flag])
        indices = np.flatnonzero(~np.isfinite(self.parse_values(cells)))
        invalid_texts, noun = texts[indices], self.noun
        if len(indices) and self.options.decimal_mark is None:
            # These are numbers, so to skip them would drop all large or fractional values.
            is_ambiguous = match_pattern(
                invalid_texts, "|".join([DECIMAL_PATTERNS["comma"], *GROUPED_PATTERNS.values()])
            )
            if is_ambiguous.any():
                index = indices[is_ambiguous.argmax()]
                raise InvalidValueError(
                    index,
                    f"the {noun} {quote_text(texts[index])} ({self.option_text}) is ambiguous: the column has "
                    "thousands separators, or both decimal points and commas. Pass --decimal_mark=comma or "
                    "--decimal_mark=point.",
                )
        return {
            index: f"the {noun} {_describe_invalid(text)} ({self.option_text})."
            for index, text in zip(indices.tolist(), invalid_texts, strict=True)
        }

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [view_as_strings(self.parse_values(cells) + 0)]  # Adding 0 turns -0.0 into 0.0.

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        values = self.parse_values(cells)
        return {self.field: Ragged(values, np.arange(len(values) + 1))}

    def parse_values(self, cells: DocumentColumns) -> FloatArray:
        """Returns NaN for a cell that is not a number. Thousands separators need --decimal_mark."""
        texts = join_list_cells(cells[self.flag])
        return parse_numbers(texts, self._decimal_mark, allows_separators=bool(self.options.decimal_mark))


def _describe_invalid(text: str) -> str:
    if not text:
        return "is missing"
    if _NON_FINITE.fullmatch(text):
        return f"{quote_text(text)} is not finite"
    is_overflow = np.abs(parse_floats(Strings.from_text(text)))[0] > np.finfo(np.float32).max
    return f"{quote_text(text)} is not finite as a float32" if is_overflow else f"{quote_text(text)} is not a number"
