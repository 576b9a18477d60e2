"""manifest.json, whose presence marks a directory as a finished dataset.

Each `to_json` and `from_json` names the stored keys, so an attribute can be renamed without a change of format. A key
that `from_json` reads with a default is absent from the manifests of earlier releases.
"""

import dataclasses
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Self

import xxhash

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.storage import file_names
from tfpipe.storage.checksums import FileEntry
from tfpipe.storage.schema import FORMAT_1_FIELDS, FORMAT_2_FIELDS, VOCABULARY_NAMES, WORD_LENGTHS, SchemaField

FORMAT, FORMAT_VERSIONS = "tfpipe", (1, 2, 3)


class CorruptManifestError(Error):
    """tfpipe wrote this manifest, and it has been truncated or changed since."""


@dataclass(frozen=True)
class LengthHistogram:
    """`document_counts[i]` documents have `lengths[i]` tokens."""

    lengths: list[int]
    document_counts: list[int]

    def to_json(self) -> dict[str, Any]:
        return {"tokens": self.lengths, "documents": self.document_counts}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(lengths=values["tokens"], document_counts=values["documents"])


@dataclass(frozen=True)
class SplitMetadata:
    document_count: int
    token_count: int  # Of all its texts.
    is_shuffled: bool
    byte_count: int
    shard_document_counts: list[int]  # The documents in each.
    length_histogram: LengthHistogram  # Of the first text.
    counters: dict[str, int]  # What the fields counted, such as "unknown_tokens".
    missing_fields: list[str] = dataclasses.field(default_factory=list)  # Those that its files lacked.
    value_ranges: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # [minimum, maximum]
    absent_labels: list[int] = dataclasses.field(default_factory=list)  # The first few that only other splits have.

    @property
    def source_document_count(self) -> int:
        """The number of documents before --window split them. `document_count` counts each window."""
        return self.counters.get("source_documents", self.document_count)

    def to_json(self) -> dict[str, Any]:
        return {
            "documents": self.document_count,
            "tokens": self.token_count,
            "shuffled": self.is_shuffled,
            "bytes": self.byte_count,
            "shards": self.shard_document_counts,
            "lengths": self.length_histogram.to_json(),
            "lacks": self.missing_fields,
            "ranges": self.value_ranges,
            **({"absent_labels": self.absent_labels} if self.absent_labels else {}),
            **self.counters,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        remaining = dict(values)
        return cls(
            document_count=remaining.pop("documents"),
            token_count=remaining.pop("tokens"),
            is_shuffled=remaining.pop("shuffled"),
            byte_count=remaining.pop("bytes"),
            shard_document_counts=remaining.pop("shards"),
            length_histogram=LengthHistogram.from_json(remaining.pop("lengths")),
            missing_fields=remaining.pop("lacks", []),
            value_ranges=remaining.pop("ranges", {}),
            absent_labels=remaining.pop("absent_labels", []),
            counters=remaining,
        )

    @classmethod
    def concatenate(cls, splits: list[SplitMetadata]) -> Self:
        """Returns the metadata of several splits that are read as one, with their shards in order."""
        histogram, counters, bounds = Counter[int](), Counter[str](), defaultdict[str, list[float]](list)
        for split in splits:
            histogram.update(
                dict(zip(split.length_histogram.lengths, split.length_histogram.document_counts, strict=True))
            )
            counters.update(split.counters)
            for name, value_range in split.value_ranges.items():
                bounds[name] += value_range
        return cls(
            document_count=sum(split.document_count for split in splits),
            token_count=sum(split.token_count for split in splits),
            is_shuffled=False,
            byte_count=sum(split.byte_count for split in splits),
            shard_document_counts=[count for split in splits for count in split.shard_document_counts],
            length_histogram=LengthHistogram(sorted(histogram), [histogram[length] for length in sorted(histogram)]),
            counters=dict(counters),
            missing_fields=sorted({name for split in splits for name in split.missing_fields}),
            value_ranges={name: [min(values), max(values)] for name, values in bounds.items()},
        )


class FeatureStats(dict[str, float]):
    """The `mean` and `variance` of a numeric feature. It is a dict, for `keras.layers.Normalization(**stats)`."""

    @property
    def mean(self) -> float:
        return self["mean"]

    @property
    def variance(self) -> float:
        return self["variance"]


@dataclass(frozen=True)
class VocabularyMetadata:
    size: int
    pad_id: int | None = None
    start_id: int | None = None
    end_id: int | None = None
    unk_id: int | None = None
    mask_id: int | None = None
    reused_size: int | None = None  # The size before --extend_vocab appended to it.

    def to_json(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "pad_id": self.pad_id,
            "start_id": self.start_id,
            "end_id": self.end_id,
            "unk_id": self.unk_id,
            "mask_id": self.mask_id,
            **({} if self.reused_size is None else {"reused_size": self.reused_size}),
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            size=values["size"],
            pad_id=values.get("pad_id"),
            start_id=values.get("start_id"),
            end_id=values.get("end_id"),
            unk_id=values.get("unk_id"),
            mask_id=values.get("mask_id"),
            reused_size=values.get("reused_size"),
        )


@dataclass(frozen=True)
class ModelMetadata:
    """Of the model that --pretrained named."""

    name: str
    revision: str | None
    max_length: int | None  # The longest row that it takes.
    special_token_template: dict[str, Any]  # The special tokens around a row's texts; see targets/special_tokens.py.
    format_version: int = 2  # The first dataset format that has its type of tokenizer.

    @property
    def is_decoder_only(self) -> bool:
        """Whether the model adds no special token after an input, as a model with an encoder would."""
        return not self.special_token_template["after"]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": self.revision,
            "max_length": self.max_length,
            "framing": self.special_token_template,
        } | ({"format_version": self.format_version} if self.format_version > 2 else {})

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            name=values["name"],
            revision=values["revision"],
            max_length=values["max_length"],
            special_token_template=values["framing"],
            format_version=values.get("format_version", 2),
        )


@dataclass(frozen=True)
class EmbeddingMetadata:
    """All but `dim` are about a vector file, and 0 without one."""

    dim: int
    rows: int = 0  # In the file. The next three count among them.
    repeated: int = 0
    folded: int = 0
    undecodable: int = 0
    word_count: int = 0  # Of the corpus, within the vocabulary's limits.
    words_covered: int = 0
    words_added: int = 0
    token_count: int = 0
    tokens_covered: int = 0
    tokens_diagnosed: int = 0  # Those of frequent words that have no vector. The next two count among them.
    tokens_lost_to_case: int = 0
    tokens_lost_to_punctuation: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "dim": self.dim,
            "rows": self.rows,
            "repeated": self.repeated,
            "folded": self.folded,
            "undecodable": self.undecodable,
            "words": self.word_count,
            "words_covered": self.words_covered,
            "words_added": self.words_added,
            "tokens": self.token_count,
            "tokens_covered": self.tokens_covered,
            "tokens_diagnosed": self.tokens_diagnosed,
            "tokens_lost_to_case": self.tokens_lost_to_case,
            "tokens_lost_to_punctuation": self.tokens_lost_to_punctuation,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            dim=values["dim"],
            rows=values.get("rows", 0),
            repeated=values.get("repeated", 0),
            folded=values.get("folded", 0),
            undecodable=values.get("undecodable", 0),
            word_count=values.get("words", 0),
            words_covered=values.get("words_covered", 0),
            words_added=values.get("words_added", 0),
            token_count=values.get("tokens", 0),
            tokens_covered=values.get("tokens_covered", 0),
            tokens_diagnosed=values.get("tokens_diagnosed", 0),
            tokens_lost_to_case=values.get("tokens_lost_to_case", 0),
            tokens_lost_to_punctuation=values.get("tokens_lost_to_punctuation", 0),
        )


@dataclass(frozen=True)
class StoredOptions:
    """The build's options that code outside the build reads. A path is only its last component."""

    tokenizer: str
    normalize: str
    vocab_file: str | None
    pretrained: str | None
    allow_special: list[str]
    format: str | None
    label_field: str | None
    classes: list[str]
    keyword_separator: str | None
    keyword_columns: list[str]
    allow_dropped: list[str]
    reuse: str | None
    text_splits: list[str]  # Those that --splits divided --text into by fractions.
    stratify: bool
    group_field: str | None
    decimal_mark: str | None
    window: int | None
    overlap: int
    has_word_list: bool
    sequence_length: int | None  # The output_sequence_length of a TextVectorization.

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> Self:
        return cls(
            tokenizer=settings["tokenizer"],
            normalize=settings["normalize"],
            vocab_file=settings["vocab_file"],
            pretrained=settings.get("pretrained"),
            allow_special=settings.get("allow_special", []),
            format=settings.get("format"),
            label_field=settings["label_field"],
            classes=settings.get("classes", []),
            keyword_separator=settings["keyword_separator"],
            keyword_columns=settings.get("keyword_columns", []),
            allow_dropped=settings.get("allow_dropped", []),
            reuse=settings["reuse"],
            text_splits=[name for name, fraction in settings["splits"].items() if 0 < fraction < 1],
            stratify=settings.get("stratify", False),
            group_field=settings.get("group_field"),
            decimal_mark=settings.get("decimal_mark"),
            window=settings.get("window"),
            overlap=settings.get("overlap", 0),
            has_word_list=bool(settings.get("vocab")),
            sequence_length=(settings.get("vocab") or {}).get("sequence_length"),
        )


@dataclass(frozen=True, kw_only=True)
class Manifest:
    tfpipe_version: str
    build_revision: int = 0  # Which fixes the build had; see builder/output_changes.py.
    unicode_version: str
    fingerprint: str  # Of the inputs and the settings.
    settings: dict[str, Any]  # All options that the build's release had.
    schema: tuple[SchemaField, ...]
    model: ModelMetadata | None = None
    vocabularies: dict[str, VocabularyMetadata]
    embeddings: EmbeddingMetadata | None
    feature_stats: dict[str, FeatureStats] = dataclasses.field(default_factory=dict)  # Of the numeric features.
    blank_document_count: int
    drop_counts: dict[str, int] = dataclasses.field(default_factory=dict)  # Of the other documents, by reason.
    drop_reasons: list[str] = dataclasses.field(default_factory=list)  # By their codes in the table of dropped rows.
    conflicting_duplicate_count: int = 0  # Dropped by --dedupe, with other labels than the kept row.
    is_unsegmented: bool  # Whether much of the text is in a script without spaces.
    has_unanswerable: bool = False  # Whether a question has no answer, here or in the dataset that was reused.
    splits: dict[str, SplitMetadata]
    files: dict[str, FileEntry]

    @property
    def options(self) -> StoredOptions:
        return StoredOptions.from_json(self.settings)

    @property
    def format_version(self) -> int:
        """The lowest version that holds this dataset, so an older release opens it only if it can read all of it."""
        if not (set(self.schema) <= set(FORMAT_2_FIELDS) and self.vocabularies.keys() <= set(VOCABULARY_NAMES)):
            return 3
        if self.model and self.model.format_version > 2:
            return self.model.format_version
        if self.options.has_word_list or self.options.normalize == "lower_ascii" or self.has_token_lists:
            return 3
        is_basic = set(self.schema) <= set(FORMAT_1_FIELDS) and not any(s.missing_fields for s in self.splits.values())
        is_basic &= file_names.CHAT_TEMPLATE not in self.files and "tags" not in self.vocabularies  # From --reuse.
        has_mask = any(metadata.mask_id is not None for metadata in self.vocabularies.values())
        return 1 if is_basic and not has_mask and self.model is None and not self.allows_special_tokens else 2

    @property
    def has_token_lists(self) -> bool:
        """Whether the texts came as lists of tokens without tags."""
        return WORD_LENGTHS in self.schema and "tags" not in self.vocabularies

    def sum_counter(self, name: str) -> int:
        """Returns a counter's sum over all splits."""
        return sum(split.counters.get(name, 0) for split in self.splits.values())

    @property
    def is_multi_label(self) -> bool:
        """Whether the keywords came as labels to predict: as columns, multi-hot lists or fastText labels."""
        is_labels = self.options.keyword_columns or self.options.format == "fasttext"
        return "keywords" in self.vocabularies and bool(is_labels or self.sum_counter("multi_hot_documents"))

    @property
    def allows_special_tokens(self) -> bool:
        return self.options.allow_special not in ([], ["none"])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "format_version": self.format_version,
            "features": sorted(field.name for field in self.schema),
            "tfpipe_version": self.tfpipe_version,
            "build_revision": self.build_revision,
            "unicode_version": self.unicode_version,
            "fingerprint": self.fingerprint,
            "settings": self.settings,
            "schema": [field.to_json() for field in self.schema],
            "model": self.model and self.model.to_json(),
            "vocabularies": {name: metadata.to_json() for name, metadata in self.vocabularies.items()},
            "embeddings": self.embeddings and self.embeddings.to_json(),
            "feature_stats": self.feature_stats,
            "blank_documents": self.blank_document_count,
            "dropped": self.drop_counts,
            "drop_reasons": self.drop_reasons,
            "conflicting_duplicates": self.conflicting_duplicate_count,
            "unsegmented": self.is_unsegmented,
            **({"unanswerable": True} if self.has_unanswerable else {}),
            "splits": {name: split.to_json() for name, split in self.splits.items()},
            # Up to 0.3.0, a reader rejects unknown names under "files" and ignores unknown keys.
            "files": {name: entry for name, entry in self.files.items() if name not in file_names.OPTIONAL_FILES},
            "optional_files": {name: entry for name, entry in self.files.items() if name in file_names.OPTIONAL_FILES},
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        optional_files = {
            k: entry for k, entry in values.get("optional_files", {}).items() if k in file_names.OPTIONAL_FILES
        }
        if "schema" in values:
            schema = tuple(map(SchemaField.from_json, values["schema"]))
        else:
            schema = tuple(field for field in FORMAT_1_FIELDS if field.name in values["features"])
        return cls(
            tfpipe_version=values["tfpipe_version"],
            has_unanswerable=values.get("unanswerable", False),
            build_revision=values.get("build_revision", 0),
            unicode_version=values["unicode_version"],
            fingerprint=values["fingerprint"],
            settings=values["settings"],
            schema=schema,
            model=ModelMetadata.from_json(values["model"]) if values.get("model") else None,
            vocabularies={
                name: VocabularyMetadata.from_json(metadata) for name, metadata in values["vocabularies"].items()
            },
            embeddings=values["embeddings"] and EmbeddingMetadata.from_json(values["embeddings"]),
            feature_stats={name: FeatureStats(stats) for name, stats in values.get("feature_stats", {}).items()},
            blank_document_count=values["blank_documents"],
            drop_counts=values.get("dropped", {}),
            drop_reasons=values.get("drop_reasons", []),
            conflicting_duplicate_count=values.get("conflicting_duplicates", 0),
            is_unsegmented=values["unsegmented"],
            splits={name: SplitMetadata.from_json(split) for name, split in values["splits"].items()},
            files=values["files"] | optional_files,
        )


def compute_fingerprint(value: Any) -> str:
    """Returns a hexadecimal hash of the JSON `value`, independent of the order of its keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def write_manifest(directory: str, manifest: Manifest) -> None:
    values = manifest.to_json()
    text = _format_json(values | {"checksum": compute_fingerprint(values)})
    io.write_bytes(io.join_path(directory, file_names.MANIFEST), f"{text}\n".encode())


def _format_json(value: Any, indent: str = "\n") -> str:
    """Returns JSON with a line for each key, and each list on one line."""
    if not (value and isinstance(value, dict)):
        return json.dumps(value)
    lines = [f"{indent}  {json.dumps(key)}: {_format_json(item, indent + '  ')}" for key, item in value.items()]
    return "{" + ",".join(lines) + indent + "}"


def read_manifest(directory: str) -> Manifest:
    """Reads the manifest of `directory`. Raises an Error if it is missing, corrupt or of an unsupported version."""
    path = io.join_path(directory, file_names.MANIFEST)
    if not io.exists(path):
        raise _make_missing_manifest_error(directory)
    hint = "Restore it, or build again with --overwrite."
    try:
        values = json.loads(io.read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise CorruptManifestError(f"{io.redact_path(path)} is corrupt: it is not JSON ({error}). {hint}") from None
    if not isinstance(values, dict) or values.get("format") != FORMAT:
        raise Error(f"{io.redact_path(path)} was not written by tfpipe.")
    if (version := values.get("format_version")) not in FORMAT_VERSIONS:
        raise Error(
            f"{io.redact_path(directory)} has format version {version!r}, and this tfpipe reads up to "
            f"{FORMAT_VERSIONS[-1]}. Upgrade tfpipe."
        )
    # A valid checksum means that a build wrote these values. File names are still validated, as they may be deleted.
    is_intact = values.pop("checksum", None) == compute_fingerprint(values)
    if not (
        is_intact and isinstance(values.get("files"), dict) and all(map(file_names.is_dataset_file, values["files"]))
    ):
        raise CorruptManifestError(f"{io.redact_path(path)} was changed after the build wrote it. {hint}")
    return Manifest.from_json(values)


def _make_missing_manifest_error(directory: str) -> Error:
    name = io.redact_path(directory)
    if io.exists(io.join_path(directory, file_names.STAGING_DIRECTORY)):
        return Error(f"{name} is not a finished build. If none is running, run the same command again to finish it.")
    if not io.exists(directory):
        return Error(f"{name}: no such directory. Make one with: tfpipe build --text=FILE --output_dir={name}")
    if io.stat_file(directory):
        return Error(f"{name} is a file. Pass the dataset directory that a build wrote.")
    return Error(f"{name} is not a finished tfpipe build: it has no {file_names.MANIFEST}.")
