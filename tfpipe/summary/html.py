"""The summary as an HTML fragment, for notebooks."""

from html import escape

from tfpipe.core.errors import escape_unprintable
from tfpipe.storage.dataset import StoredDataset
from tfpipe.summary.notes import collect_notes
from tfpipe.summary.text import describe_dataset, format_usage, make_split_table


def format_html(dataset: StoredDataset) -> str:
    parts = [_format_element("strong", dataset.name)]
    if dataset.splits:
        header, *rows = make_split_table(dataset)
        parts.append(_format_table([_format_cells("th", header), *(_format_cells("td", row) for row in rows)]))
    parts.append(_format_table([_format_cells("td", list(item)) for item in describe_dataset(dataset).items()]))
    parts += [_format_element("p", f"note: {note}") for note in collect_notes(dataset)]
    parts += [_format_element("pre", line) for line in format_usage(dataset)]
    # These classes stop Jupyter's MathJax from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _format_table(rows: list[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _format_cells(tag: str, cells: list[str]) -> str:
    return "".join(_format_element(tag, cell) for cell in cells)


def _format_element(tag: str, text: str) -> str:
    return f'<{tag} style="text-align: left">{escape(escape_unprintable(text))}</{tag}>'
