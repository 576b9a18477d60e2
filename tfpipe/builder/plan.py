"""What is resolved before a build starts: its inputs, fields, settings and fingerprint."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash

from tfpipe import io, readers
from tfpipe.builder.benchmark_files import BenchmarkFile, find_benchmark_files
from tfpipe.builder.class_names import TableClassNames, resolve_class_names
from tfpipe.builder.inputs import InputSource, check_not_replaced, find_sources, get_canonical_path
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.output_changes import BUILD_REVISION
from tfpipe.builder.settings import BuildSettings, fill_default_settings, get_settings, inherit_options
from tfpipe.builder.tokenizer_setup import TokenizerSetup, load_tokenizer_setup
from tfpipe.builder.word_list import resolve_word_list
from tfpipe.config.corpus import get_input_flag
from tfpipe.core.errors import Error
from tfpipe.core.version import VERSION
from tfpipe.fields.base import FieldBuilder
from tfpipe.fields.classes import ANNOTATED_FORMATS
from tfpipe.fields.named_classes import NamedClassBuilder
from tfpipe.io import InputFile
from tfpipe.readers.formats import squad
from tfpipe.readers.inputs import TableInput
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.dropped_rows import SOURCE_NAMES
from tfpipe.storage.manifest import Manifest, compute_fingerprint
from tfpipe.text.normalizing.normalizers import UNICODE_VERSION
from tfpipe.transforms.user_filter import FilterFunction
from tfpipe.vectors import gensim_models, reader

_FINGERPRINT_VERSION = ("0.1.0", 1)  # Part of every fingerprint. output_changes.py invalidates only some datasets.


@dataclass(frozen=True)
class BuildPlan:
    options: BuildOptions
    write_shards: bool  # False for only the vocabulary and the embedding matrix.
    fields: list[FieldBuilder]
    sources: list[InputSource]
    inputs: list[InputFile]
    tokenizer_setup: TokenizerSetup
    encoder_config: dict[str, Any] | None
    settings: BuildSettings
    content_keys: list[Any]  # They identify the inputs that are not files.
    table_class_names: TableClassNames
    filter_function: FilterFunction | None
    benchmarks: list[BenchmarkFile]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that determines the dataset."""
        return self.compute_fingerprint(self.settings, UNICODE_VERSION, BUILD_REVISION)

    def compute_fingerprint(self, names: Iterable[str], unicode_version: str, build_revision: int = 0) -> str:
        """Returns the fingerprint of a release that had only the settings in `names`, and that version of Unicode."""
        settings = {name: self.settings.get(name) for name in names}
        paths = [file.path if isinstance(file, TableInput) else get_canonical_path(file) for file in self.inputs]
        identity = [*_FINGERPRINT_VERSION, unicode_version, self.write_shards, *self.content_keys]
        if build_revision:
            model_labels = [field.model_labels for field in self.fields if isinstance(field, NamedClassBuilder)]
            identity += [build_revision, self.table_class_names, model_labels]
        return compute_fingerprint(
            [*identity, settings, self.encoder_config, paths, [file[1:] for file in self.inputs]]
        )

    @property
    def work_key(self) -> str:
        """Identifies unfinished work, which also depends on the order of the splits and on tfpipe's version."""
        return compute_fingerprint([self.fingerprint, self.options.split_names, VERSION])

    def describe_difference(self, manifest: Manifest) -> str | None:
        """Returns how a finished dataset differs from this plan, or None if it does not."""
        stored_settings = fill_default_settings(manifest.settings)
        for name, value in self.settings.items():
            if stored_settings[name] != value or (name == "splits" and list(stored_settings[name]) != list(value)):
                return f"it has --{name}={stored_settings[name]}"
        if manifest.fingerprint != self.compute_fingerprint(
            manifest.settings, manifest.unicode_version, manifest.build_revision
        ):
            if self.filter_function:
                return self.filter_function.describe_change()
            return "an input has changed since, if only in its path or modification time"
        return None


def create_build_plan(options: BuildOptions, *, write_shards: bool) -> BuildPlan:
    """Finds the inputs and loads the tokenizer. Raises for every error that shows without reading the corpus."""
    options = resolve_word_list(options)
    filter_function = None if options.filter is None else FilterFunction(options.filter)
    if filter_function:
        options = options.with_values(filter=filter_function.name)
    sources = find_sources(options, options.create_field_builders(), text_only=not write_shards)
    format = readers.detect_format(sources[0].files["text"][0], options.request) if sources else None
    if format == "squad" and options.text_field is None:
        implied: Any = {flag: getattr(options, flag) or field for flag, field in squad.IMPLIED_FIELDS.items()}
        options = options.with_values(format=format, **implied)
    if format in ANNOTATED_FORMATS:
        options = options.with_values(format=format)  # Held-out files without annotations would not show it.
    options.validate_with_format()
    reused = StoredDataset.open(options.reuse) if options.reuse is not None else None
    options, settings = inherit_options(options, reused) if reused else (options, get_settings(options))
    setup = load_tokenizer_setup(options, reused)
    if options.pretrained is not None and not (write_shards or options.train_vectors) and setup.embeddings is None:
        raise Error("--pretrained is not a static-embedding model, so --train_vectors is required.")

    task_options = _strip_tables(options)
    fields = task_options.create_field_builders(
        reused, joins_target=setup.joins_texts, has_chat_template=setup.chat_config is not None
    )
    fields = [builder for builder in fields if write_shards or builder.field.is_text]
    table_class_names = resolve_class_names(options, sources, fields, setup.labels)
    benchmarks = find_benchmark_files(options)
    return BuildPlan(
        options=task_options,
        write_shards=write_shards,
        fields=fields,
        sources=sources,
        inputs=_find_all_inputs(options, sources, benchmarks),
        tokenizer_setup=setup,
        encoder_config=setup.encoder.to_config() if setup.encoder else None,
        settings=settings,
        content_keys=_get_content_keys(options, reused, setup) + ([filter_function.digest] if filter_function else []),
        table_class_names=table_class_names,
        filter_function=filter_function,
        benchmarks=benchmarks,
    )


def _find_all_inputs(
    options: BuildOptions, sources: list[InputSource], benchmarks: list[BenchmarkFile]
) -> list[InputFile]:
    """Returns the sources' inputs, the benchmarks and the vector file. Raises if the build would overwrite one."""
    inputs = [file for source in sources for files in source.files.values() for file in files]
    inputs += [benchmark.file for benchmark in benchmarks]
    if inputs and options.get_non_default("encoding") and all(isinstance(file, TableInput) for file in inputs):
        raise Error("--encoding is for files, but every input is a table in memory.")
    if isinstance(options.vectors, str):
        inputs.append(vectors := io.find_file(options.vectors))
        if vectors.size is not None:  # Reports a wrong file before the corpus is read.
            with io.open_input(vectors.path) as stream:
                reader.read_checked_head(stream, vectors.path, options.vectors_encoding)
    model_files = [io.stat_file(path) for path in (options.vocab_file, options.chat_template) if path]
    check_not_replaced([*inputs, *filter(None, model_files)], options.output_dir)
    return inputs


def _get_content_keys(options: BuildOptions, reused: StoredDataset | None, setup: TokenizerSetup) -> list[Any]:
    """Returns the fingerprint's entries for --reuse, the model's metadata, its template and in-memory vectors."""
    keys: list[Any] = [reused.manifest.files] if reused else []
    if setup.metadata or setup.chat_config:
        keys += [setup.metadata and setup.metadata.to_json(), _get_template_key(setup, options)]
    if setup.embeddings is not None:
        keys.append(xxhash.xxh3_128_hexdigest(setup.embeddings.data))
    if options.vectors is not None and not isinstance(options.vectors, str):
        vectors = gensim_models.get_keyed_vectors(options.vectors)
        keys += [list(map(str, vectors.index_to_key)), xxhash.xxh3_128_hexdigest(vectors.vectors.copy("C").data)]
    return keys


def _get_template_key(setup: TokenizerSetup, options: BuildOptions) -> dict[str, Any] | None:
    """Returns the chat template's part of the fingerprint. Without chats, that is only the keys that 0.3.0 had."""
    if setup.chat_config is None or options.may_have_chats:
        return setup.chat_config
    return {key: setup.chat_config[key] for key in ("source", "tokens")}


def _strip_tables(options: BuildOptions) -> BuildOptions:
    """Returns the options without tables or a tokenizer in memory, which would otherwise be sent to every task."""
    flags = [get_input_flag(source, "text") for source in SOURCE_NAMES] + ["decontaminate"]
    changes: Any = {flag: [p if isinstance(p, str) else "table" for p in getattr(options, flag)] for flag in flags}
    if not isinstance(options.pretrained, str | None):
        changes["pretrained"] = type(options.pretrained).__name__
    return options.with_values(**changes)
