"""Rejects a vector file that leaves most of the corpus as UNK, and names the likely cause."""

import numpy as np
import regex

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.strings import Strings
from tfpipe.storage.manifest import EmbeddingMetadata

_MIN_COVERAGE = 0.2
_MIN_CAUSE_FRACTION = 0.25  # The fraction of the missing tokens that a cause must explain to be reported.
_SAMPLE_SIZE = 5000
_EXAMPLE_COUNT = 3
# Words in these scripts rarely have 5 characters, so a longer sequence is a phrase.
_UNSEGMENTED_PHRASE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}")


def check_coverage(metadata: EmbeddingMetadata, words: Strings, counts: IntArray, has_vector: BoolArray) -> None:
    """Raises if less than a fifth of the tokens in `counts` have a vector.

    `words` are the corpus words within --min_count and --max_vocab_size, by descending count. The other tokens, and
    those of --unk_token, are UNK at the user's request, so they do not count.
    """
    token_count = int(counts.sum())
    if not token_count or metadata.tokens_covered / token_count >= _MIN_COVERAGE:
        return
    missing_indices = np.flatnonzero(~has_vector)[:_SAMPLE_SIZE]
    missing_words = words[missing_indices].tolist()
    scope = "" if token_count == metadata.token_count else " that --min_count, --max_vocab_size and --unk_token leave"
    raise Error(
        f"--vectors covers only {metadata.tokens_covered:,} of the {token_count:,} training tokens{scope} "
        f"({metadata.tokens_covered / token_count:.1%}; the minimum is {_MIN_COVERAGE:.0%}), so the rest would be UNK. "
        f"The most frequent words without a vector are {', '.join(map(quote_text, missing_words[:_EXAMPLE_COUNT]))}. "
        f"{' '.join(_describe_causes(metadata, missing_words, counts[missing_indices]))} "
        "To keep these vectors and add an embedding row for each missing word, pass --add_missing_words."
    )


def _describe_causes(metadata: EmbeddingMetadata, missing_words: list[str], missing_counts: IntArray) -> list[str]:
    """Returns a hint for each likely cause of the low coverage, or one general hint."""
    is_phrase = [bool(_UNSEGMENTED_PHRASE.search(word)) for word in missing_words]
    causes = []
    if metadata.tokens_lost_to_case > _MIN_CAUSE_FRACTION * metadata.tokens_diagnosed:
        causes.append("Many have a vector only in lower case: pass --normalize=casefold.")
    if metadata.tokens_lost_to_punctuation > _MIN_CAUSE_FRACTION * metadata.tokens_diagnosed:
        causes.append("Many have punctuation attached: pass --tokenizer=script.")
    if metadata.undecodable > _MIN_CAUSE_FRACTION * metadata.rows:
        causes.append(f"{metadata.undecodable:,} words of the vector file cannot be decoded: pass --vectors_encoding.")
    if missing_counts[is_phrase].sum() > _MIN_CAUSE_FRACTION * missing_counts.sum():
        causes.append(
            "The text is unsegmented, so whole phrases became tokens: pass --tokenizer=jieba for Chinese, or segment "
            "it with the tokenizer that the vectors were trained with."
        )
    return causes or ["The vectors may be for another language, or need another --tokenizer or --normalize."]
