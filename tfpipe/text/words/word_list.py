"""A list of words that fixes the ids of a vocabulary: reading it, validating it and finding its special tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from tfpipe import io
from tfpipe.core.errors import Error, quote_text, suggest_name
from tfpipe.core.strings import Strings
from tfpipe.text.words.vocabulary import SPECIAL_ID_NAMES, SPECIAL_TOKENS, Vocabulary

# START and END have no default names: they change every row, and a list may hold <s> without its model using it.
_DEFAULT_TOKENS = {
    "pad_id": ("[PAD]", "<pad>", "<PAD>", ""),
    "unk_id": ("[UNK]", "<unk>", "<UNK>", "<OOV>", "<oov>"),
}
_WORD_WITH_NUMBERS = re.compile(r"\S+(?:[ \t]+|[,;])-?\d[\d.e \t+-]*")
_MAX_SUBWORD_FRACTION = 0.05  # BERT's vocabularies have about 0.2.


@dataclass(frozen=True)
class WordList:
    """Words in id order, before their special tokens are known."""

    words: Sequence[str]
    name: str  # The file or the option, for messages.
    is_file: bool = False

    @classmethod
    def from_file(cls, path: str, *, keep_whitespace: bool) -> Self:
        """Reads one word from each line. With `keep_whitespace`, a line of only spaces or tabs is a word too."""
        lines = re.split(r"\r\n|\r|\n", io.read_text(path))
        words = [line.strip(" \t") or (line if keep_whitespace else "") for line in lines]
        while words and not words[-1]:
            words.pop()
        word_list = cls(words, io.redact_path(path), is_file=True)
        if 2 * len(matches := list(filter(_WORD_WITH_NUMBERS.fullmatch, words[:1000]))) > len(words[:1000]):
            raise Error(
                f"{word_list.name} has numbers after its words, as in {quote_text(matches[0])}. --vocab_file takes "
                "one word on each line: remove the counts, or pass a file of word vectors as --vectors."
            )
        if "" in words[1:]:
            raise Error(
                f"{word_list.name}, {word_list._locate(words.index('', 1))} is empty. Each line is an id, so remove "
                "the line or put an unused word on it. Only the first line may be empty, for the padding token."
            )
        return word_list

    @classmethod
    def from_iterable(cls, words: Any) -> Self:
        if isinstance(words, str):
            raise Error(f"--vocab takes a list in Python; got {quote_text(words)}. For a file, pass --vocab_file.")
        if isinstance(words, Mapping | Set) or not isinstance(words, Iterable):
            raise Error(
                "--vocab must be a list of words in id order, a Vocabulary or a TextVectorization layer; got a "
                f"{type(words).__name__}."
            )
        items = list(words)
        for index, word in enumerate(items):
            if not isinstance(word, str):
                raise Error(f"--vocab has a {type(word).__name__} at index {index:,}; expected a str.")
        return cls(Strings.from_texts(items).tolist(), "--vocab")

    @property
    def has_word_pieces(self) -> bool:
        """Whether the list looks like a WordPiece vocabulary."""
        piece_count = sum(word.startswith("##") and bool(word.strip("#")) for word in self.words)
        return piece_count > _MAX_SUBWORD_FRACTION * len(self.words)

    def create_vocabulary(
        self, named_tokens: Mapping[str, str | None], special_ids: Mapping[str, int | None] | None = None
    ) -> Vocabulary:
        """Returns the vocabulary. Raises if a word repeats, a named token is absent, or there is no unknown token.

        Args:
            named_tokens: The token, if any, that an option names for "pad_id", "unk_id" and the others. A mask token
                that the list lacks is appended.
            special_ids: The special tokens that came with the list. By default, they are found by their names.
        """
        ids = dict(self._find_default_ids() if special_ids is None else special_ids)
        self._check_distinct(set() if special_ids is None else set(special_ids.values()))
        words = list(self.words)
        for id_name, token in named_tokens.items():
            if token is None:
                continue
            if token not in words and id_name != "mask_id":
                raise Error(
                    f"--{id_name.replace('_id', '_token')} is {quote_text(token)}, which is not in {self.name}."
                    f"{suggest_name(token, words[:1000])}"
                )
            words += [] if token in words else [token]
            ids[id_name] = words.index(token)
        if (unk_id := ids.get("unk_id")) is None:
            raise Error(
                f"{self.name} has no unknown token, such as [UNK] or <unk>, for the words outside it. Name one of its "
                "words with --unk_token, or append one to the list."
            )
        if unk_id in (ids.get("start_id"), ids.get("end_id"), ids.get("mask_id")):
            raise Error(f"{quote_text(words[unk_id])} is the unknown token, so it cannot also be START, END or MASK.")
        if self.is_file and not words[0] and ids.get("pad_id") != 0:
            raise Error(
                f"{self.name}, line 1 is empty, although the padding token is {quote_text(words[ids['pad_id'] or 0])}. "
                "Each line is an id, so remove the line or put an unused word on it."
            )
        return Vocabulary(words, **ids)

    def _find_default_ids(self) -> dict[str, int | None]:
        if tuple(self.words[: len(SPECIAL_TOKENS)]) == SPECIAL_TOKENS:
            return {name: token_id for token_id, name in enumerate(SPECIAL_ID_NAMES)}
        return {
            id_name: next((self.words.index(token) for token in tokens if token in self.words), None)
            for id_name, tokens in _DEFAULT_TOKENS.items()
        }

    def _check_distinct(self, ignored_ids: Set[int | None]) -> None:
        first_ids: dict[str, int] = {}
        for word_id, word in enumerate(self.words):
            if word_id not in ignored_ids and first_ids.setdefault(word, word_id) != word_id:
                raise Error(
                    f"{self.name} has {quote_text(word)} twice, at {self._locate(first_ids[word])} and "
                    f"{self._locate(word_id)}. To keep the later ids, replace one of them with an unused word."
                )

    def _locate(self, word_id: int) -> str:
        return f"line {word_id + 1:,}" if self.is_file else f"index {word_id:,}"
