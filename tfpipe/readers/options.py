"""The options of every job that reads a corpus."""

from collections.abc import Iterable

from tfpipe.core.errors import Error
from tfpipe.core.options import Converted, Options, option, options_class
from tfpipe.io.lines import is_utf8
from tfpipe.readers.derived_fields import expand_templates
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, ReadRequest
from tfpipe.readers.formats import FORMATS, FORMATS_WITH_COLUMN_NAMES


@options_class
class ReadOptions(Options):
    format: str | None = option(
        None,
        "The input format. By default it is detected from the file extension and first lines.",
        choices=tuple(FORMATS),
    )
    text_field: str | None = option(
        None, r"The text field of a table: a name, a path such as answers.text.0, or a template: '{title}\n{body}'."
    )
    columns: Converted[str | Iterable[str] | None, str | None] = option(
        None,
        "Comma-separated column names for a CoNLL file, or for a CSV or TSV file without a header.",
        commas=True,
    )
    quotes: str = option(
        "auto", "In CSV and TSV, whether quotes enclose cells or are plain text.", choices=("auto", "csv", "text")
    )
    encoding: str = option("utf-8", "The character encoding of the text and keyword files.")

    def validate(self) -> None:
        super().validate()
        is_utf8(self.encoding)  # Raises if the encoding is unknown.
        self.reject_unless(self.format in (None, "csv", "tsv"), "is for CSV and TSV files", "quotes")
        self.reject_unless(
            self.format in (None, *FORMATS_WITH_COLUMN_NAMES), "is for CSV, TSV and CoNLL files", "columns"
        )
        self.reject_unless(self.text_field is not None, "needs --text_field", "quotes")
        self.reject_unless(
            self.text_field is not None or self.format in (None, "conll"), "needs --text_field", "columns"
        )
        if self.columns is not None and not any(self._column_names):
            raise Error("--columns is empty. Name each column, such as --columns=label,text.")
        expand_templates(ReadRequest((ColumnSpec(TEXT_FLAG, self.text_field),)))  # Raises if the template is invalid.

    @property
    def column_specs(self) -> tuple[ColumnSpec, ...]:
        """The columns that the job needs."""
        return (ColumnSpec(TEXT_FLAG, self.text_field),)

    @property
    def request(self) -> ReadRequest:
        return ReadRequest(self.column_specs, self.encoding, self.format, self._column_names, self.quotes)

    @property
    def _column_names(self) -> tuple[str, ...]:
        return tuple(name.strip() for name in self.columns.split(",")) if self.columns else ()
