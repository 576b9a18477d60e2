"""A document's first text: a string, or a list of tokens as spaCy or MeCab make them."""

from collections import Counter
from collections.abc import Iterator

from tfpipe.core.errors import Error
from tfpipe.core.formatting import format_count
from tfpipe.core.options import options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    TokenizeContext,
)
from tfpipe.fields.text import TextBuilder
from tfpipe.fields.whitespace import collect_whitespace_notes
from tfpipe.fields.words import WordsBuilder, to_item_lists
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset

_MAX_MEAN_WORDS = 2  # In an item. With more, the items are sentences or paragraphs.
_MAX_UNKNOWN_FRACTION = 0.25  # Of the tokens. Above it, a note questions the model's language.


@options_class
class TextField(FieldDefinition):
    """Its option, --text_field, is in `ReadOptions`, because other commands read texts too."""

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        is_plain = context.text_type == "text" and context.aligned_flag != TEXT_FLAG
        return [FirstTextBuilder(self, ColumnSpec(TEXT_FLAG, self.text_field, allows_lists=True))] if is_plain else []

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        lines = {}
        if document_count := dataset.manifest.sum_counter("spell_specials"):
            treatment = "as ids" if dataset.encoder.allow_special else "as text; see --allow_special"
            lines["special tokens"] = f"in {format_count(document_count, 'document')}, {treatment}"
        if byte_count := dataset.manifest.sum_counter("dropped_bytes"):
            lines["no piece for"] = f"{format_count(byte_count, 'byte')}, left out"
        return lines

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        manifest = dataset.manifest
        if manifest.is_unsegmented and manifest.options.tokenizer == "whitespace" and not manifest.model:
            yield (
                "Much of this text has no spaces between words, so whole phrases became tokens. Use --tokenizer=jieba "
                "for Chinese words, --tokenizer=char, or --tokenizer=unigram --max_vocab_size=16000."
            )
        model_name = manifest.options.vocab_file or manifest.options.pretrained
        token_count = sum(split.token_count for split in manifest.splits.values())
        is_subword = model_name and not manifest.options.has_word_list
        if is_subword and manifest.sum_counter("unknown_tokens") > _MAX_UNKNOWN_FRACTION * token_count:
            yield f"{model_name} has no pieces for much of this text. Is it a model for another language?"
        yield from collect_whitespace_notes(manifest)


class FirstTextBuilder(TextBuilder):
    """Builds plain texts, unless any cell of the field holds a list."""

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        if isinstance(lists := cells[self.flag], Strings):
            return FieldStatistics()
        word_count = len(to_item_lists(lists.tokens).tokens)
        return FieldStatistics(counts=Counter(lists=1, items=len(lists.tokens), words=word_count))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        counts, field = statistics.counts, self.columns[0].field
        if not counts["lists"]:
            return self
        if counts["words"] > _MAX_MEAN_WORDS * counts["items"]:
            raise Error(
                f"{self.option_text} holds lists, which are taken as tokens, but their items have "
                f"{counts['words'] / counts['items']:.1f} words on average. For one item of each list, pass a path "
                f"such as --text_field={field}.0. To use all, join them into one string first."
            )
        return TokenListBuilder(self.options, *self.columns)


class TokenListBuilder(WordsBuilder):
    """A cell that is a string instead of a list is split at whitespace."""

    def get_texts(self, cells: DocumentColumns) -> Strings:
        # Staging has split the strings only in blocks that also have lists, and the result must not depend on blocks.
        return join_list_cells(to_item_lists(cells[self.flag]))

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        if not context.encoder.keeps_listed_tokens:  # Inference would encode the other text word by word too.
            reason = f"goes with the lists of tokens in {self.option_text} only under --tokenizer=whitespace"
            self.options.reject_unless(False, reason, "pair_field", "target_field", "target")
        return super().tokenize(cells, context)
