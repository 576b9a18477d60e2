"""Tokenizes blocks of chats."""

import contextlib
import json
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans, check_text
from tfpipe.pretrained.chat.messages import Chat
from tfpipe.pretrained.chat.plain import PlainChats, PlainRenderer
from tfpipe.pretrained.chat.renderer import ChatRenderer, ChatTokens, RenderedChat, RenderedChats
from tfpipe.pretrained.chat.template import ChatTemplate
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.sentencepiece import SentencePieceTokenizer
from tfpipe.text.spans import get_gaps, interleave_matches
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.subwords.token_sizes import TokenSizes
from tfpipe.text.subwords.tokenizer import SubwordTokenizer


class EncodedChats(NamedTuple):
    """A row for each chat. The rows of an invalid chat are empty.

    Attributes:
        responses: The stored field `answers`.
        exchanges: The stored field of that name.
        contents: The stored field of that name.
        errors: The error message of each invalid chat, by its index.
        omitted: For each part that the template omitted from any chat, a mask of those chats.
    """

    ids: Ragged
    responses: Ragged
    exchanges: Ragged
    contents: Ragged
    errors: dict[int, str]
    omitted: dict[str, BoolArray]

    @classmethod
    def merge(cls, count: int, parts: Sequence[tuple[IntArray, EncodedChats]]) -> EncodedChats:
        """Returns `count` rows from parts that each come with the indices of their rows. Other rows are empty."""
        sources = np.zeros(count, np.int64)
        errors: dict[int, str] = {}
        omitted: dict[str, BoolArray] = {}
        first_row = 1  # An empty row comes first.
        for indices, part in parts:
            sources[indices], first_row = first_row + np.arange(len(indices)), first_row + len(indices)
            errors |= {int(indices[index]): message for index, message in part.errors.items()}
            for name, is_omitted in part.omitted.items():
                omitted.setdefault(name, np.zeros(count, np.bool_))[indices] = is_omitted
        ids, responses, exchanges, contents = (
            Ragged.concatenate([Ragged.from_lists([[]]), *(part[:4][column] for _, part in parts)]).take(sources)
            for column in range(4)
        )
        return cls(ids, responses, exchanges, contents, errors, omitted)

    def compute_minimum_lengths(self) -> IntArray:
        """Returns the smallest `num_steps` that each chat can be truncated to with all of its role headers."""
        lengths = np.zeros(len(self.ids), np.int64)
        valid = np.flatnonzero(self.contents.lengths)
        contents, exchanges = self.contents.take(valid), self.exchanges.take(valid)
        removable = compute_offsets(np.maximum(contents.values[1::2] - contents.values[::2] - 1, 0))
        dropped = exchanges.values[exchanges.row_splits[1:] - 1] - exchanges.values[exchanges.row_splits[:-1]]
        response_stops = contents.values[contents.row_splits[:-1] + 1]
        lengths[valid] = response_stops - 1 - dropped - np.diff(removable[contents.row_splits // 2])
        return lengths


class ChatEncoder:
    """Encodes blocks of chats, on any number of threads.

    The text is split at the template's special tokens, and each part between them is encoded as plain text. A tokenizer
    does the same with the whole text, but would also split at a special token's text inside a message.

    Args:
        allow_special: The special tokens whose text becomes their id inside a message too.
        allow_dropped: See `ChatRenderer`.
    """

    def __init__(
        self,
        template: ChatTemplate,
        tokenizer: SubwordTokenizer,
        allow_special: Collection[str] = (),
        allow_dropped: Collection[str] = (),
    ) -> None:
        self._token_sizes = TokenSizes(tokenizer)
        special_tokens = {tokenizer.vocab[i]: i for i in tokenizer.special_ids}
        self._special_tokens = LiteralMatcher([LiteralToken(text, i) for text, i in special_tokens.items()])
        self._added_ids = dict(special_tokens)
        self._strips_left, self._strips_right = np.zeros((2, tokenizer.vocab_size), bool)
        self._encode_first = self._encode_later = tokenizer.create_block_encoder(allow_special)
        if isinstance(tokenizer, HuggingFaceTokenizer):
            for token in tokenizer.spec.added_tokens:
                self._strips_left[token.id], self._strips_right[token.id] = token.lstrip, token.rstrip
                if token.content.strip():
                    self._added_ids[token.content] = token.id
            if any(step.get("prepend_scheme") == "first" for step in tokenizer.spec.get_steps("pre_tokenizer")):
                self._encode_later = _disable_prefix_space(tokenizer).create_block_encoder(allow_special)
        elif isinstance(tokenizer, SentencePieceTokenizer):
            for literal in tokenizer.added_tokens:
                self._strips_left[literal.id], self._strips_right[literal.id] = literal.lstrip, literal.rstrip
                if literal.text.strip():
                    self._added_ids[literal.text] = literal.id
            self._encode_later = tokenizer.create_block_encoder(allow_special, follows_token=True)
        stop_tokens = {tokenizer.vocab[i]: i for i in template.stop_ids}
        self._added_ids |= stop_tokens
        tokens = ChatTokens(self._added_ids, special_tokens.keys() - set(allow_special), list(stop_tokens))
        self._renderer = ChatRenderer(template, tokens, allow_dropped)
        self._plain_renderer = PlainRenderer(self._renderer)

    @property
    def stop_ids(self) -> list[int]:
        """Every id that ends a response."""
        return sorted(self._added_ids[token] for token in self._renderer.stop_tokens)

    def encode(self, chats: Sequence[Chat]) -> EncodedChats:
        """Encodes chats for training."""
        indices, parts = np.flatnonzero([chat.is_plain for chat in chats]), []
        with contextlib.suppress(Error):  # One has a lone surrogate, which is reported below.
            accepted, encoded = self.encode_plain(PlainChats.from_chats([chats[index] for index in indices.tolist()]))
            parts.append((indices[accepted], encoded))
        remaining = np.delete(np.arange(len(chats)), parts[0][0] if parts else [])
        remaining_chats = [chats[index] for index in remaining.tolist()]
        parts.append((remaining, self._render_and_tokenize(remaining_chats, self._renderer.render)))
        return EncodedChats.merge(len(chats), parts)

    def encode_plain(self, chats: PlainChats) -> tuple[IntArray, EncodedChats]:
        """Encodes those chats that can share a rendering. Returns their indices too; the others need `encode`."""
        indices, rendered = self._plain_renderer.render(chats)
        return indices, self._tokenize(rendered)

    def encode_prompts(self, chats: Sequence[Chat]) -> EncodedChats:
        """Encodes chats with their generation prompt, and one last id as a placeholder for the response."""
        return self._render_and_tokenize(chats, self._renderer.render_prompt)

    def _render_and_tokenize(self, chats: Sequence[Chat], render: Callable[[Chat], RenderedChat]) -> EncodedChats:
        """Renders and tokenizes each chat. An invalid chat gets an empty row and an entry in `errors`."""
        rendered: dict[int, RenderedChat] = {}
        errors = {}
        for index, chat in enumerate(chats):
            try:
                rendered[index] = render(chat)
            except Error as error:
                errors[index] = str(error)
        try:
            block = RenderedChats.from_chats(list(rendered.values()))
        except Error:  # JSON can escape a lone surrogate, which is not valid text.
            errors |= _find_invalid_texts(rendered)
            rendered = {index: chat for index, chat in rendered.items() if index not in errors}
            block = RenderedChats.from_chats(list(rendered.values()))

        omitted: dict[str, BoolArray] = {}
        for index, rendered_chat in rendered.items():
            for part in rendered_chat.omitted:
                omitted.setdefault(part, np.zeros(len(chats), np.bool_))[index] = True
        encoded = EncodedChats.merge(len(chats), [(np.array(list(rendered), np.int64), self._tokenize(block))])
        return encoded._replace(errors=errors, omitted=omitted)

    def _tokenize(self, chats: RenderedChats) -> EncodedChats:
        """Encodes rendered chats, and converts their bounds from piece indices to token indices."""
        pieces, first_pieces = chats.pieces
        if not len(pieces):
            return EncodedChats.merge(0, [])
        offsets = compute_offsets(pieces.sizes)
        texts = Strings.from_offsets(pieces.join(), offsets[first_pieces])
        responses, exchanges, contents, literals = (
            Ragged(offsets[column.values + np.repeat(first_pieces[:-1], column.lengths)], column.row_splits)
            for column in chats.bounds
        )
        special_tokens, special_ids = self._find_special_tokens(texts, literals)
        parts = get_gaps(texts, special_tokens)
        encoded = _EncodedParts(parts, self._strip_parts(parts, special_ids), self._encode_parts, self._token_sizes)
        responses, exchanges, contents = _round_bounds(*encoded.find_token_bounds([responses, exchanges, contents]))
        return EncodedChats(interleave_matches(encoded.ids, special_ids), responses, exchanges, contents, {}, {})

    def _find_special_tokens(self, texts: Strings, literals: Ragged) -> tuple[TokenSpans, Ragged]:
        """Returns the special tokens that the template wrote, and their ids."""
        matches, ids = self._special_tokens.find(texts)
        started_count = np.searchsorted(literals.values[::2], matches.tokens.ends)
        is_outside = matches.tokens.starts >= np.append(0, literals.values[1::2])[started_count]
        return matches.filter_tokens(is_outside), ids.filter_values(is_outside)

    def _strip_parts(self, parts: TokenSpans, special_ids: Ragged) -> Strings:
        """Removes the whitespace that some special tokens absorb before or after themselves."""
        if not (self._strips_left.any() or self._strips_right.any()):
            return parts.tokens
        texts, stripped = parts.tokens, strip_whitespace(parts.tokens)
        before = np.insert(self._strips_right[special_ids.values], special_ids.row_splits[:-1], False)
        after = np.insert(self._strips_left[special_ids.values], special_ids.row_splits[1:], False)
        starts, ends = np.where(before, stripped.starts, texts.starts), np.where(after, stripped.ends, texts.ends)
        return Strings(texts.data, starts, np.where((before | after) & (stripped.sizes == 0), starts, ends))

    def _encode_parts(self, texts: Strings, begins_chat: BoolArray) -> Ragged:
        """Encodes the texts between special tokens. `begins_chat` marks those at the start of a chat."""
        if self._encode_first is self._encode_later:
            return self._encode_first(texts)
        ids = Ragged.concatenate([self._encode_later(texts[~begins_chat]), self._encode_first(texts[begins_chat])])
        return ids.take(np.argsort(np.argsort(begins_chat, kind="stable")))


class _EncodedParts:
    """The text between the special tokens of some chats, and its ids."""

    def __init__(
        self, parts: TokenSpans, texts: Strings, encode: Callable[[Strings, BoolArray], Ragged], token_sizes: TokenSizes
    ) -> None:
        self._parts, self._texts, self._encode, self._token_sizes = parts, texts, encode, token_sizes
        self._begins_chat = np.zeros(len(texts), np.bool_)
        self._begins_chat[parts.row_splits[:-1]] = True
        self.ids = encode(texts, self._begins_chat)

    def find_token_bounds(self, columns: list[Ragged]) -> list[tuple[Ragged, Ragged]]:
        """Converts columns of byte offsets to indices of tokens in each chat, rounded down and rounded up."""
        offsets = np.concatenate([column.values for column in columns])
        chats = np.concatenate([np.repeat(np.arange(len(column)), column.lengths) for column in columns])
        first_parts, last_parts = self._parts.row_splits[chats], self._parts.row_splits[chats + 1] - 1
        parts = np.minimum(np.searchsorted(self._parts.tokens.starts, offsets, "right") - 1, last_parts)

        starts, ends = self._texts.starts[parts], self._texts.ends[parts]
        lower = np.where(offsets > starts, self.ids.lengths[parts], 0)
        upper = lower + (offsets > self._parts.tokens.ends[parts])  # Inside the special token after the part.
        if (is_inside := (starts < offsets) & (offsets < ends)).any():
            lower[is_inside], upper[is_inside] = self._count_tokens(parts[is_inside], offsets[is_inside])
        # Consecutive parts are separated by one special token.
        before = self.ids.row_splits[parts] - self.ids.row_splits[first_parts] + parts - first_parts
        splits = compute_offsets(np.array([len(column.values) for column in columns]))[1:-1]
        bounds = zip(columns, np.split(before + lower, splits), np.split(before + upper, splits), strict=True)
        return [(Ragged(down, column.row_splits), Ragged(up, column.row_splits)) for column, down, up in bounds]

    def _count_tokens(self, parts: IntArray, offsets: IntArray) -> tuple[IntArray, IntArray]:
        """Returns the number of tokens of part parts[i] before the byte offsets[i], rounded down and rounded up."""

        def encode_segments(segments: Strings, rows: IntArray, is_first: BoolArray) -> Ragged:
            return self._encode(segments, is_first & self._begins_chat[rows])

        unique_offsets, first_indices, inverse = np.unique(offsets, return_index=True, return_inverse=True)
        sizes = self._token_sizes.measure_prefixes(self._texts, parts[first_indices], unique_offsets, encode_segments)
        return self._token_sizes.count_tokens_within(self.ids, parts, sizes[inverse])


def _round_bounds(
    responses: tuple[Ragged, Ragged], exchanges: tuple[Ragged, Ragged], contents: tuple[Ragged, Ragged]
) -> list[Ragged]:
    """Rounds spans to tokens: a response includes each token that it overlaps, other contents only those inside."""
    row_splits = responses[0].row_splits
    bounds = np.stack([responses[0].values[::2], responses[1].values[1::2]], axis=1).ravel()
    is_later = np.ones(len(bounds), np.bool_)
    is_later[row_splits[:-1]] = False
    # A response starts no earlier than the end of the previous one, so that no token is in both.
    bounds[2::2] = np.where(is_later[2::2], np.maximum(bounds[2::2], bounds[1:-1:2]), bounds[2::2])

    lower, upper = contents[0].values, contents[1].values
    spans = np.stack([upper[::2], np.maximum(upper[::2], lower[1::2])], axis=1)
    last_responses = contents[0].row_splits[:-1]
    spans[last_responses // 2] = np.stack([lower[last_responses], upper[last_responses + 1]], axis=1)
    columns = (bounds, row_splits), (exchanges[0].values, exchanges[0].row_splits), (spans, contents[0].row_splits)
    return [Ragged(values.astype(np.int32).ravel(), splits) for values, splits in columns]


def _find_invalid_texts(chats: dict[int, RenderedChat]) -> dict[int, str]:
    """Returns the error message of each chat that `check_text` rejects, by its key in `chats`."""
    errors = {}
    for index, chat in chats.items():
        try:
            list(map(check_text, chat.pieces))
        except Error as error:
            errors[index] = str(error)
    return errors


def _disable_prefix_space(tokenizer: HuggingFaceTokenizer) -> HuggingFaceTokenizer:
    """Returns a tokenizer for the parts after a special token, for a model that adds a space only to a whole text."""
    config = tokenizer.to_config()
    spec = TokenizerSpec(config["tokenizer_json"])
    for step in spec.get_steps("pre_tokenizer"):
        if step.get("prepend_scheme") == "first":
            step["prepend_scheme"] = "never"
    return HuggingFaceTokenizer.from_config(config | {"tokenizer_json": json.dumps(spec.config)})
