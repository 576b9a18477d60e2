"""Trains a Unigram tokenizer on files."""

import dataclasses

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.keyword_api import accept_keywords
from tfpipe.core.options import REQUIRED, PathOption, PathsOption, option, options_class
from tfpipe.readers import find_inputs
from tfpipe.readers.options import ReadOptions
from tfpipe.readers.reader import read_texts
from tfpipe.text.unigram.model import MODEL_FILE
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.unigram.trainer import TrainOptions

MODEL_FILES = (MODEL_FILE, "unigram.model")


@options_class
class TrainUnigramOptions(ReadOptions, TrainOptions):
    text: PathsOption = option(REQUIRED, "Files, globs or URLs, with one document per line; repeatable.")
    output_dir: PathOption = option(
        REQUIRED, "The directory for unigram.json, and for unigram.model, which SentencePiece and TF Text read."
    )
    overwrite: bool = option(False, "Replace an existing model in --output_dir.")


@accept_keywords(TrainUnigramOptions)
def train_unigram(options: TrainUnigramOptions) -> UnigramTokenizer:
    """Trains a Unigram tokenizer on text files and saves it, as `tfpipe train_unigram` does.

    Returns:
        The trained tokenizer.

    Raises:
        Error: An input or an option is invalid, or `output_dir` holds a model and `overwrite` is false.
    """
    input_paths = [input_file.path for input_file in find_inputs(options.text, options.request)]
    if isinstance(options.initial_model, str):  # A file, or the directory that contains one.
        input_paths += [options.initial_model, io.join_path(options.initial_model, MODEL_FILE)]
    for path in (io.join_path(options.output_dir, name) for name in MODEL_FILES):
        io.check_not_input(path, input_paths, "--output_dir")
        if io.exists(path) and not options.overwrite:
            raise Error(f"{io.redact_path(path)} exists. Pass --overwrite to replace it.")
    train_options = {field.name: getattr(options, field.name) for field in dataclasses.fields(TrainOptions)}
    texts = read_texts(options.text, options.request)
    tokenizer = UnigramTokenizer.train(texts, **train_options)  # type: ignore[arg-type]
    tokenizer.save(options.output_dir)
    tokenizer.export(io.join_path(options.output_dir, MODEL_FILES[1]))
    return tokenizer
