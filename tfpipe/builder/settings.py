"""The options that a manifest stores, and those that --reuse takes from it."""

import dataclasses
from typing import Any

from tfpipe import io
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.word_list import FixedVocabulary
from tfpipe.config.vocabulary import VocabularyOptions
from tfpipe.core.errors import Error
from tfpipe.core.options import TableArgument
from tfpipe.readers.options import ReadOptions
from tfpipe.storage.dataset import StoredDataset
from tfpipe.vectors.train_options import normalize_train_options

BuildSettings = dict[str, Any]

_UNSTORED_OPTIONS = {"output_dir", "overwrite", "temp_dir", "workers", "runner", "beam_args"}
_CORPUS_OPTIONS = {*ReadOptions.get_defaults(), "text", "seed"}
_REUSED_OPTIONS = (VocabularyOptions.get_defaults().keys() - _CORPUS_OPTIONS - _UNSTORED_OPTIONS) | {
    "keyword_min_count"
}
# With --extend_vocab, these select the new words and give their rows, so they may differ from the stored values.
_EXTENSION_OPTIONS = {
    *("min_count", "max_vocab_size", "keyword_min_count", "vectors", "vectors_encoding", "ignore_vector_count", "dim"),
    *(name for name in _REUSED_OPTIONS if name.startswith("train_")),
}


def get_settings(options: BuildOptions) -> BuildSettings:
    """Returns the options as the manifest stores them."""
    # Without --train_vectors, train_epochs keeps its value of 0.3.0, so that datasets and checkpoints stay valid.
    unused = {} if options.train_vectors else {"train_epochs": 5}
    normalized = {
        "splits": options.split_fractions,
        "train_options": normalize_train_options(options.train_options, options.train_vectors),
        "vocab": options.vocab.to_setting() if isinstance(options.vocab, FixedVocabulary) else None,
    }
    return _to_json_settings(options.to_dict()) | normalized | unused


def fill_default_settings(settings: BuildSettings) -> BuildSettings:
    """Adds the defaults of the options that were introduced after a dataset was built."""
    return _to_json_settings(BuildOptions.get_defaults() | {"text": ()}) | settings


def _to_json_settings(values: dict[str, Any]) -> BuildSettings:
    """Converts option values to JSON. A dataset gets shared, so only the last component of a path is kept."""
    settings = {}
    for field in dataclasses.fields(BuildOptions):
        if field.name not in _UNSTORED_OPTIONS:
            value, convert = values[field.name], _get_source_name if field.metadata["path"] else lambda item: item
            settings[field.name] = list(map(convert, value)) if isinstance(value, tuple) else convert(value)
    return settings


def _get_source_name(path: Any) -> str | None:
    """Returns the base name of a path, or the type name of an in-memory table or KeyedVectors."""
    if isinstance(path, str):
        return io.get_basename(path)
    return None if path is None else type(path.value if isinstance(path, TableArgument) else path).__name__


def inherit_options(options: BuildOptions, reused: StoredDataset) -> tuple[BuildOptions, BuildSettings]:
    """Returns the options to build with under --reuse, and the settings to store."""
    settings, stored = get_settings(options), fill_default_settings(reused.manifest.settings)
    if io.is_same_file(reused.path, options.output_dir):
        raise Error("--reuse and --output_dir name the same directory, whose documents would be lost.")
    reused_names = _REUSED_OPTIONS - _EXTENSION_OPTIONS if options.extend_vocab else _REUSED_OPTIONS
    for key, value in (settings["vocab"] or {}).items():
        if value not in (None, (stored["vocab"] or {}).get(key)):
            name = "vectors" if key == "matrix" else "vocab_file" if options.vocab_file else "vocab"
            raise Error(f"--{name} cannot change under --reuse: {reused.name} was not built with this one.")
    for name in options.get_explicit(*sorted(reused_names - {"vocab"})):
        if settings[name] != stored[name] and not (name == "vectors" and options.vectors is None):
            hint = " To add words, pass --extend_vocab." if name in _EXTENSION_OPTIONS else ""
            raise Error(f"--{name} cannot change under --reuse: {reused.name} was built with {stored[name]!r}.{hint}")
    for name in options.get_non_default("vocab_file", "pretrained"):  # The settings store only their base names.
        if options.is_subword and options.create_tokenizer().to_config() != reused.encoder.tokenizer.to_config():
            raise Error(f"--{name} cannot change under --reuse: {reused.name} was built with another {stored[name]!r}.")
    inherited = {"keyword_separator": options.keyword_separator or stored["keyword_separator"]}
    if not options.classes and options.has_classes and not (options.label_field and options.has_tags):
        inherited["classes"] = stored["classes"]
    if stored["window"] and not options.has_any("window", "target_field", "target", "messages_field", "chosen_field"):
        overlap = options.overlap if options.get_explicit("overlap") else stored["overlap"]
        inherited |= {"window": stored["window"], "overlap": overlap}
    if options.extend_vocab:
        inherited |= _resolve_extension_options(options, reused)
    defaults = {name: default for name, default in options.get_defaults().items() if name in reused_names}
    changes: Any = defaults | inherited | {"normalize": stored["normalize"]}
    reused_settings = {name: stored[name] for name in reused_names}
    return BuildOptions(**options.to_dict() | changes), settings | reused_settings | inherited


def _resolve_extension_options(options: BuildOptions, reused: StoredDataset) -> dict[str, Any]:
    """Validates the options of --extend_vocab against `reused`, and returns those that its matrix determines."""
    has_keywords, embeddings = options.has_any("keywords", "keywords_field"), reused.manifest.embeddings
    has_keywords |= options.format == "fasttext" and "keywords" in reused.manifest.vocabularies
    options.reject_unless(has_keywords, "needs --keywords or --keywords_field", "keyword_min_count")
    if reused.encoder.is_subword:
        reason = f"does not apply to the subword model of {reused.name}, which encodes new words with its own pieces"
        options.reject_unless(has_keywords, reason, "extend_vocab")
        options.reject_unless(False, reason, "min_count", "max_vocab_size", "vectors", "train_vectors")
    reason = f"has no effect, since {reused.name} has no embedding matrix to extend"
    options.reject_unless(embeddings, reason, "vectors", "train_vectors")
    if options.max_vocab_size and options.max_vocab_size <= (size := reused.manifest.vocabularies["vocab"].size):
        raise Error(
            f"--max_vocab_size={options.max_vocab_size} leaves no id for a new word: it includes the {size:,} ids of "
            f"{reused.name}, which --extend_vocab keeps."
        )
    if not (embeddings and options.train_vectors):
        return {}
    reason = f"must be {embeddings.dim}, as in the matrix of {reused.name}"
    options.reject_explicit_if(options.dim != embeddings.dim, reason, "dim")
    return {"dim": embeddings.dim}
