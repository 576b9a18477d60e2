"""The base of the fields whose classes an input or a pretrained model can name: labels, tags and keywords."""

import unicodedata
from collections.abc import Collection

import numpy as np

from tfpipe.core.decimals import parse_decimal, parse_decimals
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import FieldBuilder
from tfpipe.readers.documents import DocumentColumns, join_list_cells
from tfpipe.text.words.table import deduplicate_words


class NamedClassBuilder(FieldBuilder):
    is_label = True
    class_names: tuple[str, ...] = ()  # By id, if the inputs declare them as a ClassLabel.
    model_labels: tuple[str, ...] = ()  # The pretrained model's, by id, if they may decide this field's ids.

    def set_class_names(self, names: tuple[str, ...], model_labels: tuple[str, ...]) -> None:
        """Keeps `names` unless --classes or --reuse gives the classes as the integers that the column holds."""
        explicit = self.get_explicit_classes()
        cleaned = self._clean_class_names(names)
        if not parse_decimals(explicit) or set(cleaned) <= set(explicit):
            self.class_names = cleaned
        self.model_labels = () if explicit else model_labels

    def get_explicit_classes(self) -> list[str]:
        """Returns the classes that the options fix, if any."""
        return list(self.load_reused_vocabulary(str(self.vocabulary_name)) or ())

    def _clean_class_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Normalizes the names like cells. Returns nothing if one is empty or two are equal."""
        one_per_row = TokenSpans(Strings.from_texts(names), np.arange(len(names) + 1))
        cleaned = tuple(join_list_cells(self.prepare_cells({self.flag: one_per_row})[self.flag]))
        return cleaned if len(set(cleaned) - {""}) == len(names) else ()

    def decode_class_ids(self, ids: Strings, input_names: tuple[str, ...] = ()) -> Strings:
        """Replaces each id with its name, and -1 with an empty cell. `input_names` are those of the ids' own input.

        An input without names, such as a CSV file beside a Parquet file, may hold either ids or names.
        """
        names = self._clean_class_names(input_names)
        if not names and all(parse_decimal(name) is None for name in self.class_names):
            names = self.class_names
        if not names:
            return ids
        by_id: dict[object, str] = {-1: "", **dict(enumerate(names))}
        distinct_ids, indices = deduplicate_words(ids)
        return Strings.from_texts(by_id.get(parse_decimal(text), text) for text in distinct_ids)[indices]

    def decode_cells(self, prepared: DocumentColumns, input_names: tuple[str, ...]) -> DocumentColumns:
        """Applies `decode_class_ids` to the result of `prepare_cells`."""
        cells = prepared[self.flag]
        if isinstance(cells, Strings):
            return {self.flag: self.decode_class_ids(cells, input_names)}
        return self.prepare_cells({self.flag: cells._replace(tokens=self.decode_class_ids(cells.tokens, input_names))})

    def match_model_labels(self, names: Collection[str] | Strings) -> list[str] | None:
        """Returns the model's labels by id if they include all `names`, cased as in `names`; else None.

        Case is ignored unless it distinguishes two of the model's labels.
        """
        labels = self.model_labels
        if not 0 < len(names) <= len(labels):
            return None
        get_key = fold_case_and_width if len(set(map(fold_case_and_width, labels))) == len(labels) else str
        names_by_key = {get_key(name): name for name in names}
        if len(names_by_key) < len(names) or not names_by_key.keys() <= set(map(get_key, labels)):
            return None
        return [names_by_key.get(get_key(label), label) for label in labels]


def fold_case_and_width(name: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
