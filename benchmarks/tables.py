"""`python -m benchmarks.tables` writes the saved results into docs/benchmarks.md.

It replaces the text between `<!-- results: NAME -->` and `<!-- end -->`. NAME is a group, or `machine`.
"""

import re
from pathlib import Path

from benchmarks.results import (
    COLUMNS,
    FULL_RESULTS_PATH,
    format_table_header,
    format_table_row,
    load_groups,
    load_results,
)

PAGE_PATH = Path(__file__).parent.parent / "docs/benchmarks.md"
_SECTION_PATTERN = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill_tables(page: str, results_path: Path = FULL_RESULTS_PATH) -> str:
    return _SECTION_PATTERN.sub(
        lambda match: f"{match[1]}\n{_render_section(match[2], results_path)}\n\n{match[3]}", page
    )


def _render_section(name: str, results_path: Path) -> str:
    groups = load_groups(results_path)
    if name == "machine":
        return "\n\n".join(dict.fromkeys(group["machine"] for group in groups.values()))
    if name not in groups:
        raise SystemExit(f"{results_path.name} has no results for {name}. Run: python -m benchmarks --save {name}")
    rows = [format_table_row(result.format_cells()) for result in load_results(name, results_path)]
    return "\n".join([format_table_header(COLUMNS), *rows])


if __name__ == "__main__":
    PAGE_PATH.write_text(fill_tables(PAGE_PATH.read_text("utf-8")), "utf-8")
