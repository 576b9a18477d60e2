"""Sphinx's settings for the API reference. `make docs` builds it."""

import re

from sphinx.util import logging

import tfpipe

project, release = "tfpipe", tfpipe.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
highlight_language = "text"
smartquotes = False  # They would turn the two hyphens of a flag into a dash.
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
html_show_copyright = html_show_sourcelink = False
html_theme_options = {"page_width": "1200px", "sidebar_width": "260px"}

_BEFORE_INDENTED_PATTERN = re.compile(r"^(\S.*\n\n)(?=    )", re.MULTILINE)


def _process_docstring(app, object_type, name, value, options, lines):
    """Warns about a missing docstring, and marks indented examples and tables as literal blocks."""
    if object_type in ("class", "function", "exception") and not any(lines):
        logging.getLogger(__name__).warning(f"{name} is public and has no docstring")
    lines[:] = _BEFORE_INDENTED_PATTERN.sub(r"\1::\n\n", "\n".join(lines)).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", _process_docstring, priority=400)  # Before napoleon adds its own blocks.
