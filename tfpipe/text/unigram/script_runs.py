"""Splits the words of a corpus into runs of one script and counts them, as the input of Unigram training."""

from functools import cache

import numpy as np

from tfpipe.core.kernels import Array, IntArray, decode_char, i64, kernel
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.spans import SpanBuffers, TextArrays
from tfpipe.text.splitting import char_classes
from tfpipe.text.unigram.lattice import MAX_WORD_CHARS
from tfpipe.text.words.counts import WordCounts
from tfpipe.text.words.sorting import rank_words

_SPACE = ord(" ")
_INHERITED, _DROPPED = range(2)  # Sentinel values in the script table.


@cache
def _get_script_table() -> Array:
    """Returns the script of each code point.

    Hiragana and Katakana count as Han, since Japanese words mix them. Combining marks inherit the previous script.
    """
    table = char_classes.get_script_classes(char_classes.LETTER).by_code_point.copy()
    for pattern, script in ((r"[\p{Hiragana}\p{Katakana}ー]", table[ord("字")]), (r"\p{Inherited}", _INHERITED)):
        for start, end in char_classes.iter_code_point_ranges(pattern):
            table[start:end] = script
    return table


def count_script_runs(word_counts: WordCounts, coverage: float) -> tuple[Strings, IntArray]:
    """Splits words at boundaries that no piece may cross, as " don't" into " don", "'" and "t", and counts the runs.

    The rarest characters, beyond the fraction `coverage` of the text, are removed and also split a word.

    Returns:
        The distinct runs and their counts, in vocabulary order regardless of the input order.
    """
    words = TextArrays.from_strings(word_counts.words)
    frequency = np.zeros(char_classes.CODE_POINT_COUNT, np.int64)
    _count_characters(words, word_counts.counts, frequency)
    code_points = np.flatnonzero(frequency)
    by_frequency = code_points[np.argsort(-frequency[code_points], kind="stable")]
    scripts = _get_script_table().copy()
    scripts[by_frequency[compute_offsets(frequency[by_frequency])[:-1] >= coverage * frequency.sum()]] = _DROPPED
    scripts[0] = _DROPPED  # SentencePiece rejects a model that has NUL in a piece.
    spans = SpanBuffers.allocate(word_counts.words.nbytes, len(word_counts.words))
    run_texts, word_splits = spans.to_spans(words.data, _split_runs(words, scripts, spans))
    runs = WordCounts()
    runs.add(run_texts, np.repeat(word_counts.counts, np.diff(word_splits)))
    order = rank_words(runs.words, runs.counts)
    return runs.words[order].compact(), runs.counts[order]


@kernel
def _count_characters(words: TextArrays, counts: IntArray, frequency: IntArray) -> None:
    """Adds counts[i] to frequency[c] for each occurrence of a code point c in word i."""
    for word in range(len(counts)):
        offset = words.starts[word]
        while offset < words.ends[word]:
            char, size = decode_char(words.data, offset)
            frequency[char] += counts[word]
            offset += size


@kernel
def _split_runs(words: TextArrays, scripts: Array, runs: SpanBuffers) -> int:
    """Writes each word's script runs, of at most MAX_WORD_CHARS characters, to `runs`. Returns their number."""
    count = runs.row_splits[0] = 0
    for word in range(len(words.starts)):
        offset, length, previous_script, after_space = words.starts[word], 0, _INHERITED, False
        while offset < words.ends[word]:
            char, size = decode_char(words.data, offset)
            script = previous_script if scripts[char] == _INHERITED else i64(scripts[char])
            if scripts[char] == _DROPPED:
                length = 0
            else:
                if length in (0, MAX_WORD_CHARS) or (script != previous_script and not after_space):
                    runs.starts[count], count, length = offset, count + 1, 0
                runs.ends[count - 1], length, previous_script = offset + size, length + 1, script
            offset, after_space = offset + size, char == _SPACE
        runs.row_splits[word + 1] = count
    return count
