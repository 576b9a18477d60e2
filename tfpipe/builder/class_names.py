"""Applies the class names that the inputs declare, or that a pretrained model has, to a build's fields."""

import re
from typing import Any

from tfpipe.builder.inputs import InputSource, create_read_request
from tfpipe.builder.options import BuildOptions
from tfpipe.core.options import TableArgument
from tfpipe.fields.base import FieldBuilder
from tfpipe.fields.named_classes import NamedClassBuilder
from tfpipe.readers.class_names import ClassNames, get_table_class_names, read_file_class_names
from tfpipe.readers.inputs import TableInput

TableClassNames = dict[str, dict[int, ClassNames]]  # By source, and by a table's index among that source's inputs.
_PLACEHOLDER_LABEL = re.compile(r"LABEL_\d+")  # What transformers writes for a model without a classifier, as BART.


def resolve_class_names(
    options: BuildOptions, sources: list[InputSource], fields: list[FieldBuilder], model_labels: tuple[str, ...]
) -> TableClassNames:
    """Gives each field the names of the first input that has any. Returns those of the tables in memory.

    Of each source's files only the first is read here. The staging tasks read the others.
    """
    class_fields = [field for field in fields if isinstance(field, NamedClassBuilder)]
    if not class_fields:
        return {}
    table_names: TableClassNames = {}
    declared: ClassNames = {}
    for source in sources:
        request, inputs = create_read_request(options, source.name, "text", fields), source.files["text"]
        tables = (
            pattern.value for pattern in options.get_patterns(source.name, "text") if isinstance(pattern, TableArgument)
        )
        for index, file in enumerate(inputs):
            if isinstance(file, TableInput):
                if names := get_table_class_names(next(tables), request):
                    table_names.setdefault(source.name, {})[index] = names
                    declared = names | declared
            elif index == 0 and file.size is not None:
                declared = read_file_class_names(file.path, request) | declared
    for field in class_fields:
        field.set_class_names(declared.get(field.flag, ()), model_labels)
    return table_names


def parse_id2label(id2label: Any) -> tuple[str, ...]:
    """Returns a model's labels by id, or nothing unless they are real, distinct names for the ids from 0."""
    labels = [id2label.get(str(i)) for i in range(len(id2label))] if isinstance(id2label, dict) else []
    names = tuple(str(label) for label in labels if isinstance(label, str | int))
    return names if len(set(names)) == len(labels) and not all(map(_PLACEHOLDER_LABEL.fullmatch, names)) else ()
