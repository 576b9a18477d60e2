"""A trainer for each type of subword model."""

import codecs
import dataclasses
import json
from functools import cached_property
from typing import Any

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.bpe.model import ALPHABET
from tfpipe.text.bpe.pretokenizer import GPT2, Pretokenizer
from tfpipe.text.huggingface import components
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.normalizing.charmap import CharMap
from tfpipe.text.op import Tokenizer
from tfpipe.text.splitting.char_classes import split_by_classes
from tfpipe.text.subwords.tokenizer import SubwordTokenizer
from tfpipe.text.training.merges import learn_pieces, list_merges
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.unigram.trainer import TrainOptions, normalize_and_split, train_model
from tfpipe.text.wordpiece.bert import BertNormalizer, get_bert_classes
from tfpipe.text.wordpiece.tokenizer import CONTINUATION
from tfpipe.text.words.counts import WordCounts
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.vocabulary import SPECIAL_ID_NAMES

MAX_TRAINING_WORDS = 1 << 21  # Bounds the memory of BPE and WordPiece training.
_MAX_WORDPIECE_CHARS = 100  # A longer word is UNK, as in BERT.
_FIRST_SYMBOL = 0x10000


class SubwordTrainer(Tokenizer):
    """Trains a model on word counts.

    As a tokenizer, it gives the words to count. The model's ids depend only on these words, so they also show which
    texts are duplicates before the model exists.

    Args:
        vocab_size: The maximum number of ids, including all special tokens.
        mask_token: A special token that gets the last id.
    """

    def __init__(self, vocab_size: int, mask_token: str | None = None) -> None:
        self.vocab_size, self.mask_tokens = vocab_size, [] if mask_token is None else [mask_token]

    def train(self, word_counts: WordCounts) -> SubwordTokenizer:
        raise NotImplementedError

    def _append_mask_token(self, pieces: list[str]) -> list[str]:
        for token in self.mask_tokens:
            if token in pieces:
                raise Error(
                    f"--mask_token is {quote_text(token)}, which is already a piece of the trained model. Choose "
                    "another, such as [MASK]."
                )
        return [*pieces, *self.mask_tokens]


class UnigramTrainer(SubwordTrainer):
    """Trains a Unigram model of exactly `vocab_size` ids, with SentencePiece's default normalizer."""

    @cached_property
    def _charmap(self) -> CharMap:
        return TrainOptions().get_charmap()

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        return normalize_and_split(texts, self._charmap)

    def train(self, word_counts: WordCounts) -> SubwordTokenizer:
        model = train_model(word_counts, TrainOptions(vocab_size=self.vocab_size - len(self.mask_tokens)))
        pieces = self._append_mask_token(model.pieces)
        mask_ids = range(len(model.pieces), len(pieces))
        scores, special_ids = [*model.scores, *(0.0 for _ in mask_ids)], [*model.special_ids, *mask_ids]
        return UnigramTokenizer(dataclasses.replace(model, pieces=pieces, scores=scores, special_ids=special_ids))


class _MergeTrainer(SubwordTrainer):
    """Trains a model by merging pairs, and defines it as a tokenizer.json."""

    special_tokens: tuple[str, str, str, str]  # PAD, START, END and UNK.

    def _select_words(self, word_counts: WordCounts) -> tuple[Strings, list[int]]:
        """Returns the most frequent words and their counts, in an order that is independent of the input's."""
        if not len(word_counts.words):
            raise Error("There is no text to train on.")
        ranked = rank_words(word_counts.words, word_counts.counts, limit=MAX_TRAINING_WORDS)
        return word_counts.words[ranked], word_counts.counts[ranked].tolist()

    def _compute_merge_count(self, alphabet_size: int, alphabet_name: str) -> int:
        special_count = len(self.special_tokens) + len(self.mask_tokens)
        if self.vocab_size < special_count + alphabet_size:
            raise Error(
                f"--max_vocab_size must be at least {special_count + alphabet_size}, for {special_count} special "
                f"tokens and {alphabet_size:,} {alphabet_name}; got {self.vocab_size}."
            )
        return self.vocab_size - special_count - alphabet_size

    def _create_tokenizer(self, pieces: list[str], model: dict[str, Any], **steps: Any) -> HuggingFaceTokenizer:
        """Returns the tokenizer of `pieces`. `model` and `steps` are the other parts of its tokenizer.json."""
        vocab = {token: i for i, token in enumerate(self._append_mask_token([*self.special_tokens, *pieces]))}
        added_tokens = [components.make_special_token(x, vocab[x]) for x in (*self.special_tokens, *self.mask_tokens)]
        model = model | {"unk_token": self.special_tokens[-1], "vocab": vocab}
        config = components.make_tokenizer_json(model, added_tokens=added_tokens, **steps)
        special_ids: dict[str, int | None] = {name: i for i, name in enumerate(SPECIAL_ID_NAMES)}
        return HuggingFaceTokenizer(json.dumps(config, ensure_ascii=False), special_ids, like_transformers=True)


class BytePairTrainer(_MergeTrainer):
    """Trains a byte-level BPE model with GPT-2's pre-tokenizer and no normalizer, so it is lossless."""

    special_tokens = ("<pad>", "<s>", "</s>", "<unk>")

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        return Pretokenizer.from_pattern(GPT2, may_merge=np.ones((256, 256), np.bool_)).split(texts)

    def train(self, word_counts: WordCounts) -> SubwordTokenizer:
        words, counts = self._select_words(word_counts)
        merge_count = self._compute_merge_count(len(ALPHABET), "bytes")
        symbol_words = [codecs.charmap_decode(word.encode(), "strict", ALPHABET)[0] for word in words]
        pieces = [*ALPHABET, *learn_pieces(symbol_words, counts, merge_count)]
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
        model = {"type": "BPE", "merges": list_merges(pieces)}
        return self._create_tokenizer(pieces, model, pre_tokenizer=byte_level, decoder=byte_level)


class WordPieceTrainer(_MergeTrainer):
    """Trains a WordPiece model with BERT's normalizer and pre-tokenizer."""

    special_tokens = ("[PAD]", "[CLS]", "[SEP]", "[UNK]")

    def __init__(self, vocab_size: int, mask_token: str | None = None, lower_case: bool = False) -> None:
        super().__init__(vocab_size, mask_token)
        self.lower_case = lower_case

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        classes = get_bert_classes(split_cjk=True, old_punctuation=True)
        return split_by_classes(BertNormalizer(self.lower_case).apply(texts), classes)

    def train(self, word_counts: WordCounts) -> SubwordTokenizer:
        ranked_words, ranked_counts = self._select_words(word_counts)
        counts = dict(zip(ranked_words, ranked_counts, strict=True))
        words = [word for word in counts if len(word) <= _MAX_WORDPIECE_CHARS]
        # A character is one symbol at the start of a word, and another inside it.
        initial_chars, inner_chars = sorted(set("".join(words))), sorted(set("".join(word[1:] for word in words)))
        alphabet = [*initial_chars, *(CONTINUATION + char for char in inner_chars)]
        merge_count = self._compute_merge_count(len(alphabet), "single-character pieces of this corpus")
        initial_symbols = {ord(char): i for i, char in enumerate(initial_chars, _FIRST_SYMBOL)}
        inner_symbols = {ord(char): i for i, char in enumerate(inner_chars, _FIRST_SYMBOL + len(initial_chars))}
        symbol_words = [word[0].translate(initial_symbols) + word[1:].translate(inner_symbols) for word in words]
        chars_by_symbol = dict(enumerate([*initial_chars, *inner_chars], _FIRST_SYMBOL))
        pieces = [
            alphabet[ord(piece[0]) - _FIRST_SYMBOL] + piece[1:].translate(chars_by_symbol)
            for piece in learn_pieces(symbol_words, [counts[word] for word in words], merge_count)
        ]
        model, steps = components.make_bert_components(self.lower_case, True, _MAX_WORDPIECE_CHARS)
        return self._create_tokenizer([*alphabet, *pieces], model, **steps)
