"""The table of commands, with the options, the help text and the function of each."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import unwrap
from typing import Any

import tfpipe
from tfpipe.builder.options import BuildOptions
from tfpipe.commands.export import OUTPUT_FILE_NAMES, export_dataset
from tfpipe.commands.piece_probs import PieceProbsOptions
from tfpipe.commands.tokenize import TokenizeOptions, tokenize_lines
from tfpipe.commands.train_unigram import MODEL_FILES, TrainUnigramOptions
from tfpipe.commands.verify import verify_path
from tfpipe.config.vocabulary import VocabularyOptions
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import REQUIRED, Options, option, options_class
from tfpipe.io.lines import is_utf8
from tfpipe.readers.documents import ReadRequest
from tfpipe.readers.formats import FORMATS, FORMATS_WITH_COLUMN_NAMES


@dataclass(frozen=True)
class Command:
    description: str
    example: str
    options: type[Options]
    run: Callable[..., str | None]  # Takes the flags as keyword arguments, and returns the text to print.
    positional_name: str | None = None  # The name of the one positional argument, if there is one.
    flag_groups: dict[str, str] = field(default_factory=dict)  # Space-separated flag names, by help section title.


@options_class
class InspectOptions(Options):
    samples: int = option(3, "The number of records or rows to show. With --neighbors, the default is 10.")
    json: bool = option(False, "Print JSON, for scripts.")
    neighbors: str | None = option(None, "List the nearest neighbors of this word in the embedding matrix.")
    batch: bool = option(False, "Show a batch as a model receives it, with aligned tokens, targets and weights.")
    target: str | None = option(None, "The batch's target, or none. By default, it is inferred from the fields.")
    split: str | None = option(None, "The batch's split. By default, the dataset's first.")
    num_steps: tuple[str, ...] = option((), "The sequence length, or two for a source and a target.", commas=True)
    truncate: bool = option(False, "Truncate the documents that exceed --num_steps.")
    pack: bool = option(False, "Pack consecutive documents into each row of the batch.")
    format: str | None = option(None, "A source file's format. By default it is detected.", choices=tuple(FORMATS))
    columns: tuple[str, ...] = option(
        (), "The column names of a CoNLL file, or of a table without a header.", commas=True
    )
    encoding: str = option("utf-8", "The character encoding of a source file.")

    def validate(self) -> None:
        is_utf8(self.encoding)  # Raises if the encoding is unknown.
        self.reject_unless(
            self.format in (None, *FORMATS_WITH_COLUMN_NAMES), "is for CSV, TSV and CoNLL files", "columns"
        )
        other_modes = ("batch", "target", "format", "columns", "encoding")
        self.reject_unless(self.neighbors is None, "cannot be combined with --neighbors", *other_modes)
        if self.neighbors is not None and not self.samples:
            raise Error("With --neighbors, --samples must be at least 1.")
        self.reject_unless(self.shows_batch, "needs --batch", "split", "num_steps", "truncate", "pack")
        self.reject_unless(not self.shows_batch, "does not apply to --batch", "json", "format", "columns", "encoding")
        if self.num_steps != ("longest",) and not all(map(str.isdecimal, self.num_steps)):
            value = quote_text(",".join(self.num_steps))
            raise Error(f"--num_steps must be one or two sequence lengths, or longest; got {value}.")

    @property
    def shows_batch(self) -> bool:
        return self.batch or self.target is not None


@options_class
class ReportOptions(Options):
    output_file: str = option(REQUIRED, "The HTML file to write.")


@options_class
class ExportOptions(Options):
    format: str = option(REQUIRED, "The output file format.", choices=tuple(OUTPUT_FILE_NAMES))
    output_dir: str = option(REQUIRED, "The directory to write to.")
    overwrite: bool = option(False, "Replace files of the same names.")


@options_class
class InstallGensimOptions(Options):
    wheel_dir: str | None = option(None, "A directory that caches the compiled wheel, for other environments.")


def _call_unwrapped[Result](function: Callable[..., Result], options: Options) -> Result:
    """Calls a public function without its keyword interface, so that its errors name flags."""
    result: Result = unwrap(function)(options)
    return result


def _make_build_runner(build: Callable[..., tfpipe.DataFolder], options_type: type[Options]) -> Callable[..., str]:
    """Returns a command function that calls `build` and returns its summary. Ctrl-C exits immediately."""

    def handle_interrupt(*_: object) -> None:
        # A build may be killed at any moment, so there is no need to wait for its running tasks.
        os.write(2, b"\ntfpipe: interrupted. Run the same command to resume.\n")
        os._exit(130)

    def run_build(**flags: Any) -> str:
        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        try:
            with warnings.catch_warnings(action="ignore", category=tfpipe.DataWarning):  # The summary has the notes.
                return _call_unwrapped(build, options_type.from_keywords(**flags)).summary()
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    return run_build


def _run_tokenize(**flags: Any) -> None:
    for block in tokenize_lines(sys.stdin.buffer, **flags):
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()


def _run_piece_probs(**flags: Any) -> None:
    _call_unwrapped(tfpipe.piece_probs, PieceProbsOptions.from_keywords(**flags))


def _run_train_unigram(**flags: Any) -> str:
    vocab_size = _call_unwrapped(tfpipe.train_unigram, TrainUnigramOptions.from_keywords(**flags)).vocab_size
    return f"Wrote {vocab_size:,} pieces to {' and '.join(MODEL_FILES)} in {flags['output_dir']}."


def _run_inspect(path: str, **flags: Any) -> str:
    from tfpipe.commands.inspect import inspect_batch, inspect_neighbors, inspect_path

    options = InspectOptions.from_keywords(**flags)
    if options.neighbors is not None:
        count = options.samples if options.get_explicit("samples") else 10
        return inspect_neighbors(path, options.neighbors, count, options.json)
    if not options.shows_batch:
        request = ReadRequest(encoding=options.encoding, format=options.format, column_names=options.columns)
        return inspect_path(path, options.samples, options.json, None if request == ReadRequest() else request)
    lengths = [int(length) if length.isdecimal() else length for length in options.num_steps]
    num_steps = tuple(lengths) if len(lengths) > 1 else next(iter(lengths), None)
    input_options = {"num_steps": num_steps, "truncate": options.truncate, "pack": options.pack}
    return inspect_batch(path, options.split, options.samples, options.target, **input_options)


def _run_report(path: str, **flags: Any) -> str:
    from tfpipe.commands.report import write_report

    write_report(path, ReportOptions.from_keywords(**flags).output_file)
    return f"Wrote {flags['output_file']}."


def _run_export(path: str, **flags: Any) -> str:
    options = ExportOptions.from_keywords(**flags)
    return export_dataset(path, options.format, options.output_dir, options.overwrite)


def _run_install_gensim(**flags: Any) -> str:
    from tfpipe.commands.install_gensim import install_gensim

    return install_gensim(InstallGensimOptions.from_keywords(**flags).wheel_dir)


_BUILD_GROUPS = {
    "Files": "text validation_text test_text output_dir format columns text_field quotes encoding overwrite",
    # Fields and transforms add their flags by `help_group`.
    "Classifying and scoring": "label_field classes skip_labels",
    "Other columns of a table": "",
    "Keywords and several labels": "",
    "Translating, instructions and chats": "target_field target validation_target test_target",
    "Tagging": "",
    "Spans, answers and long documents": "",
    "Choosing and splitting documents": "splits stratify split_field split_by",
    "Pretrained and subword models": "pretrained vocab_file lower_case allow_special start_token end_token pad_token "
    "mask_token",
    "Words": "tokenizer normalize replace replace_with delim_pattern keep_delim_pattern keep_whitespace min_count "
    "max_vocab_size unk_token vocab reuse extend_vocab",
    "Word vectors": "vectors prune_vectors add_missing_words distinct_specials vectors_encoding ignore_vector_count "
    "train_vectors train_options dim train_epochs train_threads",
    "Shards and running": "shuffle seed num_shards workers temp_dir runner",
}

COMMANDS = {
    "build": Command(
        "Build a dataset from a corpus, keywords and word vectors",
        "--text=docs.txt --keywords=keywords.txt --vectors=glove.txt --prune_vectors --output_dir=out",
        BuildOptions,
        _make_build_runner(tfpipe.build, BuildOptions),
        flag_groups=_BUILD_GROUPS,
    ),
    "embeddings": Command(
        "Build only the vocabulary and the embedding matrix",
        "--vectors=glove.6B.zip/glove.6B.100d.txt --output_dir=out",
        VocabularyOptions,
        _make_build_runner(tfpipe.build_embeddings, VocabularyOptions),
        flag_groups={"Main flags": "vectors output_dir text prune_vectors"} | _BUILD_GROUPS,
    ),
    "tokenize": Command(
        "Convert text from files or standard input to tokens, ids or offsets",
        "--tokenizer=wordpiece --vocab_file=vocab.txt --output=ids < docs.txt",
        TokenizeOptions,
        _run_tokenize,
        flag_groups={"Main flags": "text tokenizer vocab_file pretrained data_dir output"},
    ),
    "piece_probs": Command(
        "Compute the probability of every WordPiece token in a corpus",
        "--corpus=docs.txt --vocab_file=vocab.txt --output_file=probs.tsv",
        PieceProbsOptions,
        _run_piece_probs,
        flag_groups={"Main flags": "corpus vocab_file output_file"},
    ),
    "train_unigram": Command(
        "Train a Unigram tokenizer",
        "--text=docs.txt --vocab_size=8000 --output_dir=model",
        TrainUnigramOptions,
        _run_train_unigram,
        flag_groups={"Main flags": "text vocab_size output_dir"},
    ),
    "inspect": Command(
        "Describe a dataset, TFRecord files, or a source file with a command that builds it",
        "reviews.csv",
        InspectOptions,
        _run_inspect,
        "PATH",
    ),
    "verify": Command("Check a dataset or any TFRecord files", "out", Options, verify_path, "PATH"),
    "report": Command(
        "Write an HTML report on a dataset", "out --output_file=report.html", ReportOptions, _run_report, "DIR"
    ),
    "export": Command(
        "Export the tokenizer for transformers, or the embedding matrix",
        "out --format=projector --output_dir=logs",
        ExportOptions,
        _run_export,
        "DIR",
    ),
    "install_gensim": Command(
        "Install gensim, which trains word vectors, and compile it if it has no wheel",
        "--wheel_dir=wheels",
        InstallGensimOptions,
        _run_install_gensim,
    ),
}
