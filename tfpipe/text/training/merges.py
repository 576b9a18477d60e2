"""Learns byte-pair merges from word counts, with the sentencepiece library.

The tokenizers library has no trainers in version 1, and those of 0.x accept texts but no counts.
"""

import io
from collections.abc import Sequence

MAX_PIECE_SYMBOLS = 128
_MAX_WORD_SYMBOLS = 512  # Longer words are divided, since sentencepiece skips a line of more than 4,192 bytes.
_UNKNOWN_PIECE = "\U0010ffff"  # sentencepiece removes this text from its input, so it must not be a symbol.


def learn_pieces(words: Sequence[str], counts: Sequence[int], max_count: int) -> list[str]:
    """Repeatedly merges the most frequent pair of adjacent symbols. Returns up to `max_count` results, in that order.

    Args:
        words: Each character is one symbol, and must be neither whitespace, NUL, U+2581 nor U+2585.
        counts: The frequency of each word.
    """
    import sentencepiece

    if not max_count or all(len(word) < 2 for word in words):
        return []
    lines = (
        f"{word[start : start + _MAX_WORD_SYMBOLS]}\t{count}"
        for word, count in zip(words, counts, strict=True)
        for start in range(0, len(word), _MAX_WORD_SYMBOLS)
    )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        # It counts the unknown piece and the symbols too. A word has fewer merges than symbols.
        vocab_size=1 + len(set("".join(words))) + min(max_count, sum(map(len, words))),
        hard_vocab_limit=False,
        max_sentencepiece_length=MAX_PIECE_SYMBOLS,
        unk_piece=_UNKNOWN_PIECE,
        bos_id=-1,
        eos_id=-1,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_whitespace=False,
        split_by_unicode_script=False,
        split_by_number=False,
        num_threads=1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [piece for piece in map(processor.id_to_piece, range(len(processor))) if len(piece) > 1][:max_count]


def list_merges(pieces: Sequence[str]) -> list[list[str]]:
    """Returns each pair of earlier pieces that forms a piece, by rank. sentencepiece stores only the pieces.

    ["a", "b", "ab", "bb", "abb"] gives [["a", "b"], ["b", "b"], ["a", "bb"], ["ab", "b"]].
    """
    merges, earlier = [], set[str]()
    for piece in pieces:
        pairs = ([piece[:index], piece[index:]] for index in range(1, len(piece)))
        merges += [pair for pair in pairs if earlier.issuperset(pair)]
        earlier.add(piece)
    return merges
