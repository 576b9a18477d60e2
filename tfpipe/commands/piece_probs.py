"""Computes the probability of each WordPiece token in a corpus, to weight masking in domain adaptation."""

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import FloatArray, IntArray
from tfpipe.core.keyword_api import accept_keywords
from tfpipe.core.options import REQUIRED, PathOption, PathsOption, option, options_class
from tfpipe.core.strings import Strings
from tfpipe.core.threads import create_progress_bar, map_ordered
from tfpipe.readers import find_inputs
from tfpipe.readers.options import ReadOptions
from tfpipe.readers.reader import read_texts
from tfpipe.text.encoder import wrap_with_reserved_words
from tfpipe.text.splitting.whitespace import is_whitespace_only
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer

_BOUNDARY_TOKENS = ("[CLS]", "[SEP]")
_MAX_WORD_CHARS = 200
_MIN_PROBABILITY = 1e-10  # Not 0, because users of the file divide by the probabilities.


@options_class
class PieceProbsOptions(ReadOptions):
    corpus: PathsOption = option(REQUIRED, "Files, globs or URLs, with one sentence per line; repeatable.")
    vocab_file: PathOption = option(REQUIRED, "A BERT vocab.txt.")
    output_file: PathOption = option(REQUIRED, "The TSV file to write, with each piece and its probability.")
    lower_case: bool | None = option(None, "Lowercase the text. By default, only for an uncased vocabulary.")
    split_cjk: bool = option(False, "Make each Chinese character a word.")


@accept_keywords(PieceProbsOptions)
def piece_probs(options: PieceProbsOptions) -> FloatArray:
    """Counts the WordPiece tokens of a corpus and writes their probabilities, as `tfpipe piece_probs` does.

    Returns:
        The probability of each token of the vocabulary, by id.

    Raises:
        Error: An input or an option is invalid, the corpus is empty, or the vocabulary lacks [CLS] or [SEP].
    """
    corpus_paths = [input_file.path for input_file in find_inputs(options.corpus, options.request)]
    io.check_not_input(options.output_file, [*corpus_paths, options.vocab_file], "--output_file")
    tokenizer = WordPieceTokenizer.from_file(options.vocab_file, options.lower_case, options.split_cjk, _MAX_WORD_CHARS)
    boundary_ids = tokenizer.vocab.find(Strings.from_texts(_BOUNDARY_TOKENS)).tolist()
    if min(boundary_ids) < 0:
        raise Error(f"{io.redact_path(options.vocab_file)} needs the pieces [CLS] and [SEP], which enclose each line.")
    encode = tokenizer.create_block_encoder()
    encode_reserved = wrap_with_reserved_words(dict(zip(_BOUNDARY_TOKENS, boundary_ids, strict=True)), encode)

    def count_pieces(lines: Strings) -> IntArray:
        counts = np.zeros(tokenizer.vocab_size, np.int64)
        counts[boundary_ids] = (~is_whitespace_only(lines)).sum()
        text = lines.data.tobytes()
        encoder = encode_reserved if any(word.encode() in text for word in _BOUNDARY_TOKENS) else encode
        for block in lines.split_into_blocks():
            np.add.at(counts, encoder(block).values, 1)
        return counts

    total_counts = np.zeros(tokenizer.vocab_size, np.int64)
    with create_progress_bar("Counting", None, " pieces") as progress_bar:
        for counts in map_ordered(count_pieces, read_texts(options.corpus, options.request)):
            total_counts += counts
            progress_bar.update(int(counts.sum()))
    if not total_counts.any():
        raise Error(f"{io.redact_path(options.corpus[0])} is empty or has only whitespace.")
    probabilities = np.maximum(total_counts / total_counts.sum(), _MIN_PROBABILITY)
    rows = zip(tokenizer.vocab, probabilities.tolist(), strict=True)
    io.write_bytes(options.output_file, "".join(f"{piece}\t{value:.10f}\n" for piece, value in rows).encode())
    return probabilities
