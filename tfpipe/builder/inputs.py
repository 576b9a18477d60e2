"""Finds the input files of a build, and assigns a file that several flags match to one of them."""

import os
from collections import defaultdict
from dataclasses import replace
from itertools import combinations, permutations
from typing import NamedTuple

from tfpipe import io, readers
from tfpipe.builder.options import BuildOptions
from tfpipe.config.corpus import ALIGNED_INPUT_TYPES, get_input_flag
from tfpipe.core.errors import Error
from tfpipe.core.options import TableArgument
from tfpipe.fields.base import FieldBuilder
from tfpipe.io import InputFile
from tfpipe.io.errors import PathNotFoundError
from tfpipe.readers.documents import ReadRequest
from tfpipe.readers.inputs import ArchiveInput, check_not_text
from tfpipe.storage import file_names
from tfpipe.storage.dropped_rows import SOURCE_NAMES


class InputSource(NamedTuple):
    """The files of --text, or of one held-out split."""

    name: str  # "text", which --splits divides, or the name of the held-out split.
    files: dict[str, list[InputFile]]  # By input type: "text" and, if there are aligned files, "keywords" or "target".


class _PatternMatch(NamedTuple):
    """The files that one value of a flag matches. A file is assigned to the matches with the highest priority."""

    flag: str
    priority: int
    files: list[InputFile]


# The priorities of a match, ascending.
_BY_TRAINING_PATTERN, _BY_HELD_OUT_PATTERN, _BY_NAME = range(3)


def create_read_request(
    options: BuildOptions, source: str, input_type: str, fields: list[FieldBuilder], *, text_only: bool = False
) -> ReadRequest:
    """Returns the request that reads the columns of `fields` from the `input_type` files of `source`.

    `text_only` is for `tfpipe embeddings`, which has no --on_invalid.
    """
    if input_type != "text":
        return ReadRequest(encoding=options.encoding, format="lines")
    columns = [
        column._replace(
            optional=column.optional or field.is_implied or (field.is_optional_in_held_out and source != "text")
        )
        for field in fields
        if field.input_type == input_type
        for column in field.columns
    ]
    return replace(
        options.request,
        columns=tuple(columns),
        on_invalid=None if text_only else options.on_invalid,
        all_columns=source == "text" and options.filter is not None,
    )


def find_sources(options: BuildOptions, fields: list[FieldBuilder], *, text_only: bool = False) -> list[InputSource]:
    """Expands the patterns of all input flags, and returns a source for --text and for each held-out split.

    A glob excludes the files that another flag names explicitly. A glob of the training data also excludes the files
    that a held-out glob matches.
    """
    matches_by_input: dict[tuple[str, str], list[_PatternMatch]] = {}
    for source in SOURCE_NAMES:
        for input_type in ("text", *ALIGNED_INPUT_TYPES):
            for pattern in options.get_patterns(source, input_type):
                request = create_read_request(options, source, input_type, fields, text_only=text_only)
                inputs = _find_pattern_inputs(pattern, request, source, input_type, options)
                priority = _BY_TRAINING_PATTERN if source == "text" else _BY_HELD_OUT_PATTERN
                if not isinstance(pattern, str) or [file.path for file in inputs[:1]] == [pattern]:
                    priority = _BY_NAME
                match = _PatternMatch(get_input_flag(source, input_type), priority, inputs)
                matches_by_input.setdefault((source, input_type), []).append(match)
    all_matches = [match for matches in matches_by_input.values() for match in matches]
    _check_archives(all_matches)
    resolver = _OverlapResolver(all_matches)
    sources: dict[str, InputSource] = {}
    for (source, input_type), matches in matches_by_input.items():
        flag = get_input_flag(source, input_type)
        source_files = sources.setdefault(source, InputSource(source, {})).files
        source_files[input_type] = [file for match in matches for file in resolver.get_assigned_files(match)]
        if not source_files[input_type]:
            raise Error(f"Every file that --{flag} matches belongs to another flag.")
        if len(source_files[input_type]) != len(source_files["text"]):
            counts = f"{len(source_files['text']):,} files and --{flag} has {len(source_files[input_type]):,}"
            text_flag = get_input_flag(source, "text")
            raise Error(f"--{text_flag} has {counts}. They are paired in order, so the counts must be equal.")
    _check_on_invalid(options, fields, [file for source in sources.values() for file in source.files["text"]])
    return list(sources.values())


def _check_on_invalid(options: BuildOptions, fields: list[FieldBuilder], inputs: list[InputFile]) -> None:
    """Raises if --on_invalid=skip can have no effect on `inputs`."""
    if options.on_invalid == "skip" and not (options.reuse or any(field.can_be_invalid for field in fields)):
        has_records = any(readers.detect_format(file, options.request) not in ("lines", "files") for file in inputs)
        requirement = "needs a table, keywords or targets: a line of plain text is never invalid"
        options.reject_unless(has_records, requirement, "on_invalid")


def _find_pattern_inputs(
    pattern: str | TableArgument, request: ReadRequest, source: str, input_type: str, options: BuildOptions
) -> list[InputFile]:
    """Returns the inputs that `pattern` matches. Adds a hint to the error if it may be a text or a column name."""
    flag = get_input_flag(source, input_type)
    try:
        return readers.find_inputs([pattern], request)
    except Error as error:
        if input_type == "text":
            check_not_text(pattern, flag, len(options.get_patterns(source, input_type)))
        if input_type == "text" or not isinstance(error, PathNotFoundError):
            raise
        raise PathNotFoundError(f"{error} --{flag} takes files. For a column, use --{input_type}_field.") from None


def _are_different_splits(first: _PatternMatch, second: _PatternMatch) -> bool:
    """Returns whether the matches are of two different flags among --text, --validation_text and --test_text."""
    return first.flag != second.flag and first.flag.endswith("text") and second.flag.endswith("text")


def _create_overlap_error(file: InputFile, first: _PatternMatch, second: _PatternMatch) -> Error:
    return Error(
        f"{io.redact_path(file.path)} is in both --{first.flag} and --{second.flag}. "
        "Pass different files to each flag, or divide them with --splits."
    )


def _check_archives(matches: list[_PatternMatch]) -> None:
    """Raises if one split's input lies inside another's archive, which is one input and cannot exclude members."""
    archive_inputs = [
        (match, file, _get_member_prefix(file))
        for match in matches
        for file in match.files[:1]
        if isinstance(file, ArchiveInput)
    ]
    for (outer, _, outer_prefix), (inner, file, inner_prefix) in permutations(archive_inputs, 2):
        is_nested = inner_prefix.startswith(outer_prefix) and inner_prefix != outer_prefix
        if is_nested and _are_different_splits(outer, inner):
            raise _create_overlap_error(file, outer, inner)


def _get_member_prefix(file: ArchiveInput) -> str:
    """Returns the archive's real path joined with the path inside it, with one trailing slash."""
    archive = _get_real_path(file._replace(path=file.archive_path.archive))
    return f"{archive}/{file.archive_path.inner_path}".rstrip("/") + "/"


class _OverlapResolver:
    """Assigns each file that several flags match to the matches with the highest priority."""

    def __init__(self, matches: list[_PatternMatch]) -> None:
        # Resolving symlinks costs a system call per file, so it is done only for versions that two flags share.
        versions: dict[str, set[str]] = defaultdict(set)
        for match in matches:
            versions[match.flag].update([file.version for file in match.files])
        self._shared_versions = set().union(*(first & second for first, second in combinations(versions.values(), 2)))
        self._matches_by_path: dict[str, list[_PatternMatch]] = defaultdict(list)
        for match in matches if self._shared_versions else ():
            for file in match.files:
                if file.version in self._shared_versions:
                    self._matches_by_path[_get_real_path(file)].append(match)

    def get_assigned_files(self, match: _PatternMatch) -> list[InputFile]:
        return [
            file for file in match.files if file.version not in self._shared_versions or self._is_assigned(match, file)
        ]

    def _is_assigned(self, match: _PatternMatch, file: InputFile) -> bool:
        """Returns whether no other flag has a higher priority for `file`. Raises if two splits have equal priority."""
        others = [other for other in self._matches_by_path[_get_real_path(file)] if other.flag != match.flag]
        for other in others:
            # Two held-out flags may name the same file, to validate on the test set.
            is_intentional = match.priority == _BY_NAME and "text" not in (match.flag, other.flag)
            if match.priority == other.priority and _are_different_splits(match, other) and not is_intentional:
                raise _create_overlap_error(file, match, other)
        return all(other.priority <= match.priority for other in others)


def get_canonical_path(file: InputFile) -> str:
    """Returns the absolute path of a local file, or the URL without its credentials and signature."""
    return io.redact_path(file.path) if io.is_url(file.path) else io.to_local_path(file.path)


def _get_real_path(file: InputFile) -> str:
    return get_canonical_path(file) if io.is_url(file.path) else os.path.realpath(get_canonical_path(file))


def check_not_replaced(inputs: list[InputFile], output_dir: str) -> None:
    """Raises if one of `inputs` is a dataset file in `output_dir`, which this build would replace."""
    for name, size in io.list_directory(output_dir).items():
        if file_names.is_dataset_file(name):
            same_size_paths = [file.path for file in inputs if file.size == size]
            io.check_not_input(io.join_path(output_dir, name), same_size_paths, "--output_dir")


def check_unchanged(inputs: list[InputFile]) -> None:
    """Raises if one of `inputs` has changed since it was listed."""
    if file := readers.find_changed_input(inputs):
        raise create_changed_input_error(file.path)


def create_changed_input_error(path: str) -> Error:
    return Error(f"{io.redact_path(path)} changed during the build. Run the command again.")
