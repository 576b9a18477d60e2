"""The contents of a finished dataset: its vocabularies, its encoder, its statistics and its records."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, check_choice, quote_text, suggest_name
from tfpipe.core.kernels import Array, FloatArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans, as_list
from tfpipe.core.threads import map_ordered
from tfpipe.storage import file_names
from tfpipe.storage.dataset_files import DatasetFiles
from tfpipe.storage.decoding import decode_field, decode_scalars
from tfpipe.storage.dropped_rows import decode_table
from tfpipe.storage.manifest import FeatureStats, SplitMetadata
from tfpipe.storage.records import find_records
from tfpipe.storage.schema import RESPONSE_SPANS, TEXT_VOCABULARY, WORD_LENGTHS, SchemaField
from tfpipe.storage.shards import BYTES_COLUMN, OFFSET_COLUMN, RECORDS_COLUMN, SHARD_COLUMN, coarsen_index
from tfpipe.text.encoder import Encoder
from tfpipe.text.keywords import KeywordSplitter
from tfpipe.text.op import encode_blocks
from tfpipe.text.splitting.splitters import WhitespaceTokenizer
from tfpipe.text.words.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

    from tfpipe.pretrained.chat.encoder import ChatEncoder
    from tfpipe.pretrained.chat.template import ChatTemplate

type SplitNames = str | Sequence[str]  # One split, or several that are read as one.

_BLOCK_BYTES = 4 << 20


class StoredDataset(DatasetFiles):
    """A finished dataset. Each file is read and verified when it is first needed."""

    def __init__(self, path: io.PathLike) -> None:
        super().__init__(path)
        self._vocabularies: dict[str, Vocabulary] = {}

    def __repr__(self) -> str:
        splits = ", ".join(f"{name}: {self.num_documents(name):,}" for name in self.splits)
        return f"<{type(self).__name__} {self.name} ({splits or 'no documents'})>"

    @property
    def schema(self) -> tuple[SchemaField, ...]:
        return self.manifest.schema

    @cached_property
    def has_words(self) -> bool:
        """Whether the texts were read as lists of words, each of which is encoded separately."""
        return WORD_LENGTHS in self.schema

    def get_vocabulary(self, name: str) -> Vocabulary:
        if name not in self._vocabularies:
            contents = self.read_file(file_names.get_vocabulary_name(name))
            self._vocabularies[name] = Vocabulary.from_json(contents.tobytes())
        return self._vocabularies[name]

    @property
    def vocab(self) -> Vocabulary:
        """The vocabulary of the texts' tokens."""
        return self.get_vocabulary(TEXT_VOCABULARY)

    @property
    def keywords(self) -> Vocabulary | None:
        """The vocabulary of keywords, or None if the dataset has no keywords."""
        return self._get_optional_vocabulary("keywords")

    @property
    def labels(self) -> Vocabulary | None:
        """The vocabulary of class labels, or None if the dataset has no labels."""
        return self._get_optional_vocabulary("labels")

    @property
    def tags(self) -> Vocabulary | None:
        """The vocabulary of word tags, or None if the dataset has no tags."""
        return self._get_optional_vocabulary("tags")

    @property
    def input_fields(self) -> tuple[SchemaField, ...]:
        """The numeric and categorical features."""
        return tuple(field for field in self.schema if field.is_input)

    @property
    def categories(self) -> dict[str, Vocabulary]:
        """The vocabulary of each categorical feature, by name. Id 0 is for an unknown or empty value."""
        return {x.name: self.get_vocabulary(x.vocabulary_name) for x in self.input_fields if x.vocabulary_name}

    @property
    def feature_stats(self) -> dict[str, FeatureStats]:
        """The `mean` and `variance` in train of each numeric feature, by name. With `--reuse`, that dataset's."""
        return {name: FeatureStats(stats) for name, stats in self.manifest.feature_stats.items()}

    @cached_property
    def embeddings(self) -> FloatArray | None:
        """The float32 embedding matrix of shape `[len(vocab), dim]`, or None if the dataset has no word vectors."""
        return self._read_array(file_names.EMBEDDINGS) if self.manifest.embeddings else None

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.from_config(json.loads(self.read_file(file_names.ENCODER).tobytes()))

    def read_chat_template(self) -> ChatTemplate:
        from tfpipe.pretrained.chat.template import ChatTemplate  # Jinja is slow to import.

        template = ChatTemplate.from_config(json.loads(self.read_file(file_names.CHAT_TEMPLATE).tobytes()))
        return template.with_end_id(cast(int, self.vocab.end_id))

    @cached_property
    def chat_encoder(self) -> ChatEncoder:
        """The encoder for new chats. It encodes them as the build did, but with the current date."""
        from tfpipe.pretrained.chat.encoder import ChatEncoder

        template, tokenizer = replace(self.read_chat_template(), date=None), cast(Any, self.encoder.tokenizer)
        allow_dropped = self.manifest.options.allow_dropped
        return ChatEncoder(template, tokenizer, self.encoder.allow_special, allow_dropped)

    @cached_property
    def stop_ids(self) -> list[int]:
        """The ids that end a generated response, including END and those from the model's config and chat template."""
        if file_names.CHAT_TEMPLATE not in self.manifest.files:
            return [] if self.vocab.end_id is None else [self.vocab.end_id]
        if RESPONSE_SPANS in self.schema or self.manifest.allows_special_tokens:
            return self.chat_encoder.stop_ids
        return sorted(self.read_chat_template().stop_ids)

    @cached_property
    def keyword_splitter(self) -> KeywordSplitter:
        return KeywordSplitter(self.manifest.options.keyword_separator, self.manifest.options.normalize)

    @property
    def splits(self) -> list[str]:
        """The names of the dataset's splits, such as "train" and "validation"."""
        return list(self.manifest.splits)

    def get_split(self, name: SplitNames) -> SplitMetadata:
        """Looks up the metadata of a split.

        Args:
            name: The name of the split, or a list of names.

        Returns:
            The split's entry in the manifest, with its counts and shards.

        Raises:
            Error: The dataset has no such split.
        """
        if len(names := list_splits(name)) > 1:
            return SplitMetadata.concatenate(list(map(self.get_split, names)))
        [name] = names
        if name not in self.splits:
            split_names = ", ".join(self.splits) or "none"
            hint = suggest_name(str(name), self.splits)
            if name == "train" and self.manifest.options.reuse:
                hint = " To train on a dataset built with --reuse, add --splits=train=1."
            raise Error(f"{self.name} has no split {name!r}; it has {split_names}.{hint}")
        return self.manifest.splits[name]

    def get_fields(self, split: SplitNames = "train") -> tuple[SchemaField, ...]:
        """Returns the fields of the schema that `split` stores. A held-out split may lack the fields to predict."""
        return tuple(field for field in self.schema if field.name not in self.get_split(split).missing_fields)

    def num_documents(self, split: SplitNames = "train") -> int:
        """Returns the size of a split, without reading its shards.

        Args:
            split: The name of the split, or a list of names.

        Returns:
            The exact number of documents.

        Raises:
            Error: The dataset has no such split.
        """
        return self.get_split(split).document_count

    def length_histogram(self, split: SplitNames = "train") -> tuple[IntArray, IntArray]:
        """Returns the distribution of document lengths in a split, without reading its shards.

        Args:
            split: The name of the split, or a list of names.

        Returns:
            Two int64 arrays, with the distinct lengths in ascending order and the number of documents of each length. A
            length counts the stored tokens of the first input text, before `input_fn` adds special tokens.

        Raises:
            Error: The dataset has no such split.
        """
        histogram = self.get_split(split).length_histogram
        return np.array(histogram.lengths, np.int64), np.array(histogram.document_counts, np.int64)

    def read_joint_lengths(self, split: SplitNames = "train") -> tuple[dict[str, IntArray], IntArray]:
        """Returns the combinations of text lengths, by field name, and the document count of each."""
        field_names = [field.name for field in self.get_fields(split) if field.is_text]
        if len(names := list_splits(split)) > 1:
            lengths_by_split, counts_by_split = zip(*map(self.read_joint_lengths, names), strict=True)
            merged = {name: np.concatenate([part[name] for part in lengths_by_split]) for name in field_names}
            return merged, np.concatenate(counts_by_split)
        if len(field_names) > 1:
            *lengths, counts = self._read_array(file_names.get_lengths_name(names[0]))
        else:
            *lengths, counts = self.length_histogram(split)
        return dict(zip(field_names, lengths, strict=True)), counts

    def read_document_lengths(self, split: SplitNames = "train") -> dict[str, IntArray]:
        """Returns the text lengths of every document, by field name, in stored order. It reads the shards."""
        text_fields = [field for field in self.get_fields(split) if field.is_text]

        def decode_lengths(records: Strings) -> dict[str, IntArray]:
            return {field.name: decode_field(records, field)[0].lengths for field in text_fields}

        blocks = list(self.map_records(split, decode_lengths))
        return {
            field.name: np.concatenate([np.empty(0, np.int64), *(block[field.name] for block in blocks)])
            for field in text_fields
        }

    def column(self, name: str, split: SplitNames = "train") -> Array:
        """Reads one scalar field of every document in a split.

        Args:
            name: The field is "row" (the document's row in the source), "id", "label", "value", "weight", or a numeric
                or categorical feature.
            split: The name of the split, or a list of names.

        Returns:
            A 1-D array in the order of `input_fn(shuffle=False)`. Numbers are float32, rows, labels and categories
            are int64, and ids are str objects.

        Raises:
            Error: The split or the field does not exist, or a shard is missing or corrupt.
            StorageError: The filesystem fails while reading a shard.
        """
        scalar_fields = {field.name: field for field in self.get_fields(split) if field.is_scalar}
        if name not in scalar_fields:
            raise Error(f"The split {split} of {self.name} has no column {name!r}; it has {', '.join(scalar_fields)}.")
        field = scalar_fields[name]
        blocks = self.map_records(split, lambda records: decode_scalars(records, field))
        return np.concatenate([np.empty(0, object if field.dtype == "string" else field.dtype), *blocks])

    def map_records[Result](self, split: SplitNames, function: Callable[[Strings], Result]) -> Iterator[Result]:
        """Yields the result of `function` for each block of about 4 MB of the records of `split`, in order."""
        shard_names = self.get_shard_names(split)
        self.check_files(shard_names)

        def process_block(block: IntArray) -> Result:
            shard_name = shard_names[block[SHARD_COLUMN]]
            byte_range = (block[OFFSET_COLUMN], block[BYTES_COLUMN])
            [block_bytes] = io.read_ranges(io.join_path(self.path, shard_name), [byte_range])
            records = find_records(block_bytes)[0]
            if len(records) != block[RECORDS_COLUMN]:
                raise self.make_corruption_error(shard_name, "a record fails its CRC")
            return function(records)

        return map_ordered(process_block, coarsen_index(self.read_index(split), _BLOCK_BYTES))

    def counts(self, space: str = TEXT_VOCABULARY) -> IntArray:
        """Reads the frequency of each id of a vocabulary.

        Args:
            space: The vocabulary is "vocab", "keywords", "labels" or "tags".

        Returns:
            An array of counts, indexed by id. They are from the documents that the vocabulary was counted on, so with
            `--reuse` they are those of the reused dataset.

        Raises:
            Error: The dataset has no such vocabulary, or the file of counts is missing or corrupt.
            StorageError: The filesystem fails while reading the file.
        """
        check_choice("space", space, self.manifest.vocabularies)
        counts = self._read_array(file_names.get_counts_name(space))
        unk_id = self.manifest.vocabularies[space].unk_id
        if space == TEXT_VOCABULARY and unk_id is not None and not counts[unk_id] and not self.manifest.options.reuse:
            # Up to 0.2.0, only the manifest has the count of UNK.
            counted_splits = ["train"] if "train" in self.splits else self.splits
            counts[unk_id] = sum(self.get_split(name).counters["unknown_tokens"] for name in counted_splits)
        return counts

    def compute_local_counts(self, space: str = TEXT_VOCABULARY) -> IntArray:
        """Returns `counts(space)` for this dataset's documents. With `--reuse`, that requires reading the shards."""
        if not self.manifest.options.reuse:
            return self.counts(space)
        counts = np.zeros(self.manifest.vocabularies[space].size, np.int64)
        for split in ["train"] if "train" in self.splits else self.splits:
            for field in (field for field in self.get_fields(split) if field.vocabulary_name == space):
                for ids, _ in self.map_records(split, partial(decode_field, field=field)):
                    counts += np.bincount(ids.values, minlength=len(counts))
        return counts

    def unknown_words(self, space: str = TEXT_VOCABULARY) -> list[tuple[str, int]]:
        """Reads the most frequent out-of-vocabulary words.

        Args:
            space: The vocabulary is "vocab", "keywords", "labels" or "tags".

        Returns:
            The `(word, count)` pairs, counted over all splits.

        Raises:
            Error: The dataset has no such vocabulary, or the file of unknown words is missing or corrupt.
            StorageError: The filesystem fails while reading the file.
        """
        check_choice("space", space, self.manifest.vocabularies)
        words_by_vocabulary = json.loads(self.read_file(file_names.UNKNOWN_WORDS).tobytes())
        return [(word, count) for word, count in words_by_vocabulary.get(space, [])]

    def dropped_rows(self) -> pa.Table:
        """Reads the list of source rows that the build dropped.

        Returns:
            An Arrow table in source order. Its columns are `source` ("text", "validation" or "test"), `row` (as in the
            feature `row`), `reason` ("blank", "invalid" or an option's name), `detail`, and for a duplicate `kept_row`.
            The last two can be null.

        Raises:
            Error: An older release built the dataset and dropped rows without listing them, or the list is missing or
                corrupt.
            StorageError: The filesystem fails while reading the list.
        """
        manifest = self.manifest
        if file_names.DROPPED_ROWS in manifest.files:
            run_bytes = self.read_file(file_names.DROPPED_ROWS)
            detail_bytes = self.read_file(file_names.DROPPED_DETAILS)
            return decode_table(run_bytes, detail_bytes, manifest.drop_reasons)
        if dropped_count := manifest.blank_document_count + sum(manifest.drop_counts.values()):
            raise Error(
                f"{self.name} was built by tfpipe {manifest.tfpipe_version}, which counted the dropped rows "
                f"({dropped_count:,}) but did not list them. Build it again with --overwrite."
            )
        return decode_table(np.empty(0, np.uint8), np.empty(0, np.uint8), [])

    def encode_batch(self, texts: Iterable[str] | Iterable[list[str] | tuple[str, ...]]) -> Ragged:
        """Converts many texts to the ids that a build would store, without adding START or END.

        Args:
            texts: The texts to encode. If the dataset has tags or was built from lists of tokens, they can instead all
                be lists of words, and a str is split into words at whitespace.

        Returns:
            A ragged array with one row of ids for each text. Its `values`, `row_splits` and `lengths` are NumPy arrays,
            and its `to_list()` returns lists.

        Raises:
            Error: `texts` is a single str; or a text or word is not a str, has a lone surrogate or exceeds 1 GB.
        """
        if self.has_words:
            words, ids = self.encode_words(as_list(texts))
            return ids.merge_rows(words.row_splits)
        batch = texts if isinstance(texts, Strings) else as_list(texts)
        try:
            return encode_blocks(partial(self.encoder.encode, vocab=self.vocab), cast(Iterable[str], batch))
        except Error as error:  # A block does not know its offset in `texts`.
            index = next((i for i, text in enumerate(batch) if not isinstance(text, str)), None)
            if index is None:
                raise
            raise Error(f"Expected text as str, got {type(batch[index]).__name__} at index {index}.") from error

    def encode_words(self, texts: list[Any]) -> tuple[TokenSpans, Ragged]:
        """Returns the words of each text, and a row of ids for each word."""
        words = _split_into_words(texts)
        if self.manifest.has_token_lists and self.encoder.keeps_listed_tokens:
            token_ids = self.vocab.find_words_or_unk(self.encoder.normalize(words.tokens))
            return words, Ragged(token_ids, np.arange(len(token_ids) + 1))
        ids = encode_blocks(partial(self.encoder.encode, vocab=self.vocab, is_split_into_words=True), words.tokens)
        return words, ids if self.vocab.unk_id is None else ids.fill_empty_rows(self.vocab.unk_id)

    def encode_keyword_batch(self, keywords: Iterable[str | Iterable[str]], ignore_unknown: bool = False) -> Ragged:
        """Returns the distinct keyword ids of each document, from a list of keywords or a line of a keyword file."""
        if self.keywords is None:
            raise Error(f"{self.name} has no keywords. Build it with --keywords or --keywords_field.")
        rows = []
        for document_keywords in as_list(keywords):
            words = self.keyword_splitter.split_document(document_keywords)
            ids = self.keywords.find(words)
            if not ignore_unknown and (ids < 0).any():
                word = words[ids.argmin()]
                raise Error(f"The keyword {quote_text(word)} is unknown. Pass ignore_unknown=True to omit it.")
            rows.append(list(dict.fromkeys(ids[ids >= 0].tolist())))
        return Ragged.from_lists(rows)

    def get_shard_names(self, split: SplitNames) -> list[str]:
        shard_counts = {name: len(self.get_split(name).shard_document_counts) for name in list_splits(split)}
        return [file_names.get_shard_name(name, i, count) for name, count in shard_counts.items() for i in range(count)]

    def read_index(self, split: SplitNames) -> IntArray:
        """Returns the block index of `split`: a row for each block of records, with its shard, offset and size."""
        indexes, shard_count = [], 0
        for name in list_splits(split):
            metadata = self.get_split(name)
            index = self._read_array(file_names.get_index_name(name)).copy()
            index[:, SHARD_COLUMN] += shard_count
            indexes.append(index)
            shard_count += len(metadata.shard_document_counts)
        return np.concatenate(indexes)

    def _get_optional_vocabulary(self, name: str) -> Vocabulary | None:
        return self.get_vocabulary(name) if name in self.manifest.vocabularies else None


def list_splits(split: SplitNames) -> list[str]:
    """Returns the names in a list of splits, or in the result of `join_splits`."""
    names = list(split) if isinstance(split, list | tuple) else split.split("+") if isinstance(split, str) else []
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise Error(f"split must be the name of a split, or a list of distinct names; got {split!r}.")
    return names


def join_splits(split: SplitNames) -> str:
    """Returns one name, such as "fold0+fold1", that every method of a dataset accepts for these splits."""
    return "+".join(list_splits(split))


def _split_into_words(texts: list[Any]) -> TokenSpans:
    """Returns the words of each text. Unless `texts` are all lists of words, they are split at whitespace."""
    if not all(isinstance(text, list | tuple) for text in texts):
        return WhitespaceTokenizer().tokenize_block(Strings.from_texts(texts))
    lengths = np.array(list(map(len, texts)), np.int64)
    return TokenSpans(Strings.from_texts(word for text in texts for word in text), compute_offsets(lengths))
