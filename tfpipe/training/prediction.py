"""`data.predict`: runs a model on new texts or a stored split.

A document is padded to a power of two that depends only on its own length, and each batch is filled up to the batch
size. So a model compiles few shapes, and no result depends on the batch size or on the other documents.
"""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpipe.core.errors import DataWarning, Error, check_choice, check_integer
from tfpipe.core.kernels import Array, IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, as_list
from tfpipe.graph import serving
from tfpipe.graph.columns import convert_to_strings
from tfpipe.storage.dataset import StoredDataset, list_splits
from tfpipe.storage.decoding import decode_field
from tfpipe.storage.schema import ANNOTATIONS, ID, ROW, SOURCE_TEXT, TOKENS, WINDOW, WINDOW_BOUNDS, WORD_LENGTHS
from tfpipe.targets import make_target
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.features import get_ids_feature
from tfpipe.targets.lengths import get_length_histogram, measure_texts
from tfpipe.targets.planning import FeatureOptions, make_converter
from tfpipe.targets.rows import INPUT_GROUP
from tfpipe.targets.span import Span
from tfpipe.targets.windows import WindowSplitter
from tfpipe.training.decoders import EncodedRecords, KeywordsDecoder, LabelDecoder, PredictionDecoder, ValueDecoder
from tfpipe.training.span_decoders import AnswerDecoder, TagsDecoder

DECODERS: dict[str | None, type[PredictionDecoder]] = {
    "label": LabelDecoder,
    "keywords": KeywordsDecoder,
    "value": ValueDecoder,
    "tags": TagsDecoder,
    "span": AnswerDecoder,
}
_MIN_SEQUENCE_LENGTH = 16
_MIN_SCORES_TO_WARN = 10
_BLOCK_DOCUMENTS = 4096
_CHUNK_TOKENS = 1 << 18  # Features are made for this many at once, since each call has a fixed cost.


class Predictor:
    """A model, with the conversions of its inputs and outputs."""

    def __init__(
        self,
        dataset: StoredDataset,
        model: Any,
        options: FeatureOptions,
        batch_size: int,
        from_logits: bool | None,
        max_answer_tokens: int,
    ) -> None:
        check_integer("max_answer_tokens", max_answer_tokens, 1)
        check_integer("batch_size", batch_size, 1)
        check_choice("from_logits", from_logits, (None, True, False))
        if not callable(model):
            raise Error(f"model must be a Keras model, or a function from features to scores; got {model!r}.")
        self._target_name = make_target(options.target).name
        check_choice("The target of predict", self._target_name, DECODERS)
        decoder_class = DECODERS[self._target_name]
        lacks_answers = decoder_class is AnswerDecoder and not Span.is_required_by(dataset)
        if lacks_answers or decoder_class.vocabulary_name not in (None, *dataset.manifest.vocabularies):
            flags = make_target(options.target).label_flags
            raise Error(f'target="{self._target_name}" needs a dataset built with {flags}, and {dataset.name} was not.')
        self._dataset, self._batch_size = dataset, int(batch_size)
        self._run_model = model.predict_on_batch if isinstance(model, keras.Model) else model
        self._converter = _make_model_converter(dataset, model, options)
        are_logits = not _ends_with_activation(model) if from_logits is None else from_logits
        self._decoder = decoder_class(dataset, self._converter.layout, are_logits, max_answer_tokens)
        # Only a guess can be wrong, and only where it changes more than an argmax.
        self._warns_of_probabilities = from_logits is None and are_logits and self._target_name in ("label", "keywords")
        self._score_count = 0

    def predict_split(self, split: str) -> pa.Table:
        dataset, converter = self._dataset, self._converter
        converter.check_lengths(*get_length_histogram([dataset], split, converter), f"documents of {split}")
        candidates = ROW, ID, *converter.fields, SOURCE_TEXT, ANNOTATIONS, WINDOW, WINDOW_BOUNDS
        fields = [field for field in dataset.get_fields(split) if field in candidates]
        has_labels = set(converter.target.label_fields) <= set(fields)

        def decode_records(records: Strings) -> EncodedRecords:
            columns = {field.name: decode_field(records, field)[0] for field in fields}
            return EncodedRecords(columns[ROW.name].values, columns)

        empty, blocks = decode_records(Strings.from_texts([])), dataset.map_records(split, decode_records)
        if WINDOW in fields:  # Each split has its own row numbers.
            splits = ([empty, *dataset.map_records(name, decode_records)] for name in list_splits(split))
            blocks = (block for parts in splits for block in _group_windows(parts))
        return self._predict(empty, blocks, has_labels)

    def predict_texts(self, texts: Any, keywords: Any, pairs: Any, columns: Any) -> pa.Table:
        """`columns` may also have "id", which the table then includes."""
        dataset, texts, pairs = self._dataset, as_list(texts), None if pairs is None else as_list(pairs)
        self._converter = self._converter.for_inputs(has_keywords=keywords is not None, has_pairs=pairs is not None)
        has_ids = columns is not None and ID.name in getattr(columns, "column_names", columns)
        feature_columns = None if has_ids and not self._converter.input_fields else columns
        fields = serving.encode_inputs(dataset, self._converter, texts, keywords, pairs, None, feature_columns)
        if has_ids:
            ids = convert_to_strings(ID.name, columns[ID.name])
            if len(ids) != len(texts):
                raise Error(f'There are {len(texts)} texts and {len(ids)} values in columns["id"].')
            fields[ID.name] = ids.to_byte_rows()
        words = None
        if dataset.has_words:
            words, word_ids = dataset.encode_words(texts)
            fields[WORD_LENGTHS.name] = Ragged(word_ids.lengths, words.row_splits)
        if SOURCE_TEXT in dataset.schema:
            fields[SOURCE_TEXT.name] = Strings.from_texts(texts if pairs is None else pairs).to_byte_rows()
        records = self._split_into_windows(EncodedRecords(np.arange(len(texts)), fields, words))
        serving.check_text_lengths(self._converter, records.fields)
        return self._predict(records.take(np.arange(0)), [records], has_labels=False)

    def _split_into_windows(self, documents: EncodedRecords) -> EncodedRecords:
        """Returns the records that a build with the dataset's --window would store."""
        options = self._dataset.manifest.options
        if not options.window:
            return documents
        splitter = WindowSplitter(options.window, options.overlap, self._converter.layout.template)
        columns = {x: documents.fields[x.name] for x in self._dataset.schema if x.name in documents.fields}
        if problems := splitter.find_problems(columns):
            raise Error(f"The text at index {min(problems)}: {problems[min(problems)]}")
        indices, windows = splitter.split(columns)
        fields = {field.name: column for field, column in windows.items()}
        inherited = {name: column.take(indices) for name, column in documents.fields.items() if name not in fields}
        return EncodedRecords(indices, fields | inherited, documents.words)

    def _predict(self, empty: EncodedRecords, blocks: Iterable[EncodedRecords], has_labels: bool) -> pa.Table:
        """Returns the table for all `blocks`. `empty` has their fields, and gives an empty table its columns."""
        parts = [self._predict_block(block, has_labels) for block in chain([empty], blocks)]
        if self._warns_of_probabilities and self._score_count >= _MIN_SCORES_TO_WARN:
            message = "All scores lie between 0 and 1, but were read as logits. If they are probabilities, pass"
            warnings.warn(f"{message} from_logits=False.", DataWarning, stacklevel=4)
        return pa.Table.from_batches(parts).sort_by("row").combine_chunks()

    def _predict_block(self, block: EncodedRecords, has_labels: bool) -> pa.RecordBatch:
        """Returns a row for each document of `block`, which has all of their windows."""
        results: list[Any] = [None] * len(block.rows)
        for indices, features, sequence_length in self._make_batches(block):
            scores = self._compute_scores(features, sequence_length)[: len(indices)]
            self._warns_of_probabilities &= bool(scores.min() >= 0 and scores.max() <= 1)
            self._score_count += scores.size
            for index, result in zip(indices, self._decoder.reduce_scores(scores, block.take(indices)), strict=True):
                results[index] = result
        columns: dict[str, Any] = {"row": pa.array(block.rows[block.document_splits[:-1]], pa.int64())}
        if ID.name in block.fields:
            columns["id"] = pa.array(block.get_strings(ID).tolist(), pa.string())
        columns |= self._decoder.decode_results(results, block)
        if has_labels:
            columns["expected"] = self._decoder.decode_expected(block)
        return pa.record_batch(columns)

    def _make_batches(self, block: EncodedRecords) -> Iterator[tuple[IntArray, Any, int]]:
        """Yields each batch's indices into `block`, its NumPy features with any padding rows, and its length."""
        converter, batch_size = self._converter, self._batch_size
        names = [field.name for field in converter.inference_fields if field.name in block.fields]
        sequence_lengths = _choose_sequence_lengths(converter, block, self._dataset.manifest.options.window)
        for length in np.unique(sequence_lengths).tolist():
            limits = converter.fixed_lengths or dict.fromkeys(converter.special_token_counts, length)
            padding_converter = dataclasses.replace(converter.with_length_limits(limits), pads_to_limits=True)
            indices = np.flatnonzero(sequence_lengths == length)
            chunk_size = batch_size * max(1, _CHUNK_TOKENS // (batch_size * length))
            for chunk in np.split(indices, range(chunk_size, len(indices), chunk_size)):
                filled = np.pad(chunk, (0, -len(chunk) % batch_size), "edge")
                features = serving.convert_arrays(padding_converter, {x: block.fields[x].take(filled) for x in names})
                arrays = [tensor.numpy() for tensor in tf.nest.flatten(features)]
                for start in range(0, len(chunk), batch_size):
                    batch = tf.nest.pack_sequence_as(features, [array[start : start + batch_size] for array in arrays])
                    yield chunk[start : start + batch_size], batch, length

    def _compute_scores(self, features: Any, sequence_length: int) -> Array:
        """Runs the model on one batch, and raises unless its output has a shape that the target allows."""
        output = self._run_model(features)
        if isinstance(output, Mapping | tuple) or (isinstance(output, list) and len(output) != self._batch_size):
            outputs = list(output.values() if isinstance(output, Mapping) else output)
            if len(outputs) != 1:
                raise Error(f"The model has {len(outputs)} outputs; expected one. Pass a function that selects it.")
            [output] = outputs
        scores = np.asarray(keras.ops.convert_to_numpy(output) if keras.ops.is_tensor(output) else output, np.float32)
        shapes = [(self._batch_size, *shape) for shape in self._decoder.get_shapes(sequence_length)]
        if scores.shape not in shapes:
            raise Error(
                f"The model's output has shape {list(scores.shape)}, but for a batch of {self._batch_size} rows of "
                f'{sequence_length} tokens, target="{self._target_name}" on {self._dataset.name} expects '
                f"{' or '.join(str(list(shape)) for shape in shapes)}."
            )
        return scores


def _group_windows(parts: list[EncodedRecords]) -> Iterator[EncodedRecords]:
    """Yields blocks of whole documents, given all records of a split, in which shuffling has scattered the windows."""
    fields = {name: Ragged.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields}
    records = EncodedRecords(fields[ROW.name].values, fields)
    records = records.take(np.lexsort([fields[WINDOW.name].values, records.rows]))
    document_splits = records.document_splits
    for start, stop in pairwise([*document_splits[:-1:_BLOCK_DOCUMENTS], document_splits[-1]]):
        yield records.take(np.arange(start, stop))


def _make_model_converter(dataset: StoredDataset, model: Any, options: FeatureOptions) -> FeatureConverter:
    """Returns the converter that feeds `model`. A Keras model's inputs give the features and any fixed length."""
    has_inputs = isinstance(model, keras.Model) and bool(getattr(model, "inputs", None))
    if options.features is None:
        options = dataclasses.replace(options, **{"features": model} if has_inputs else {"padding_mask": True})
    if not has_inputs or options.num_steps is not None:
        return make_converter(options, [dataset], None)
    converter = make_converter(dataclasses.replace(options, truncate=False), [dataset], None)
    shapes = {x.name: x.shape for x in model.inputs}
    if isinstance(inputs := getattr(model, "input", None), Mapping):
        shapes = {name: x.shape for name, x in inputs.items()}
    input_lengths = {x.feature: shapes[x.name][-1] for x in converter.selection.bindings if x.name in shapes}
    num_steps = tuple(input_lengths.get(get_ids_feature(group)) for group in converter.special_token_counts)
    return make_converter(
        dataclasses.replace(options, num_steps=num_steps if all(num_steps) else None), [dataset], None
    )


def _choose_sequence_lengths(converter: FeatureConverter, documents: EncodedRecords, window: int | None) -> IntArray:
    """Returns the length to pad each document to. With a fixed length for each group, it is that of the input."""
    if converter.fixed_lengths:
        return np.full(len(documents.fields[TOKENS.name]), converter.fixed_lengths[INPUT_GROUP])
    text_lengths = measure_texts({x.name: documents.fields[x.name] for x in converter.measured_fields}, converter)
    longest = np.max(list(converter.compute_lengths(text_lengths).values()), axis=0)
    lengths = 2 ** np.ceil(np.log2(np.maximum(longest, _MIN_SEQUENCE_LENGTH))).astype(np.int64)
    return np.minimum(lengths, window or converter.layout.max_length or lengths)


def _ends_with_activation(model: Any) -> bool:
    """Returns whether the last layer of a Keras model applies a softmax or a sigmoid."""
    while isinstance(model, keras.Model) and model.layers and not hasattr(model, "activation"):
        model = model.layers[-1]
    activation = getattr(model, "activation", None)
    return isinstance(model, keras.layers.Softmax) or activation in (
        keras.activations.softmax,
        keras.activations.sigmoid,
    )
