"""Renders blocks of plain chats, which have only roles and texts, without running Python code per chat.

The template runs once for each sequence of roles, and the contents are then copied into that rendering.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.pretrained.chat.copy_proof import CopyConditions
from tfpipe.pretrained.chat.messages import Chat
from tfpipe.pretrained.chat.renderer import ChatRenderer, RenderedChat, RenderedChats
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.words.table import deduplicate_words

_ROLE_CODES = {"system": "s", "user": "u", "assistant": "a", "human": "u", "gpt": "a"}
_CONTEXT, _OTHER = "c", "?"  # The codes of a response that is not trained on, and of any message that is not plain.
_ROLES = {"s": "system", "u": "user", "a": "assistant", _CONTEXT: "assistant"}
_MAX_MESSAGES = 200  # Longer sequences of roles rarely repeat, and their renderings would fill the cache.
# A placeholder stands for a content. Its rare whitespace shows on which sides the template trims.
_LEFT, _RIGHT = "\u2005", "\u2006"
_PLACEHOLDER = re.compile(f"({_LEFT}?)\ufdd0([0-9]+)\ufdd1({_RIGHT}?)")
# A generation prompt may end with a response's own <think>. Python strips the others, although Unicode does not.
_ALWAYS_ABSENT = {"<think>", "\x1c", "\x1d", "\x1e", "\x1f"}


class PlainChats(NamedTuple):
    """For each chat, a letter for the role of each message, and the contents."""

    role_codes: Strings
    contents: TokenSpans

    @classmethod
    def from_chats(cls, chats: Sequence[Chat]) -> Self:
        """Converts chats whose `is_plain` is true."""
        role_codes = [
            "".join(
                _CONTEXT
                if message["role"] == "assistant" and i in chat.context_indices
                else _ROLE_CODES[message["role"]]
                for i, message in enumerate(chat.messages)
            )
            for chat in chats
        ]
        contents = Strings.from_texts(message["content"] for chat in chats for message in chat.messages)
        row_splits = compute_offsets(np.array(list(map(len, role_codes)), np.int64))
        return cls(Strings.from_texts(role_codes), TokenSpans(contents, row_splits))

    @classmethod
    def from_json(cls, chats: Strings) -> Self | None:
        """Parses the JSON of each chat's messages. Returns None unless all have only a role and a text."""
        import pyarrow as pa
        import pyarrow.json

        keys = ("from", "value") if len(chats) and b'"from"' in chats.get_bytes(0)[:64] else ("role", "content")
        schema = pa.schema([("chat", pa.list_(pa.struct([(key, pa.large_string()) for key in keys])))])
        braces = Strings.from_texts(['{"chat":', "}"])
        data = Strings.join_rows(
            [braces[np.zeros(len(chats), np.int64)], chats, braces[np.ones(len(chats), np.int64)]]
        ).data
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(pa.py_buffer(data)),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        lists = table["chat"].combine_chunks()
        columns = lists.flatten().flatten()
        if len(lists) != len(chats) or any(array.null_count for array in (lists, *columns)):
            return None
        (roles, contents), row_splits = map(Strings.from_arrow, columns), lists.offsets.to_numpy().astype(np.int64)
        names, name_indices = deduplicate_words(roles)
        codes = np.frombuffer("".join(_ROLE_CODES.get(name, _OTHER) for name in names).encode(), np.uint8)
        return cls(Strings.from_offsets(codes[name_indices], row_splits), TokenSpans(contents, row_splits))

    def get_first_prompts(self) -> Strings | None:
        """Returns the first user message of each chat, or None if one has none or has an unusual role."""
        codes, row_splits = self.role_codes.data, self.contents.row_splits
        users = np.append(np.flatnonzero(codes == ord("u")), len(codes))
        first_users = users[np.searchsorted(users, row_splits[:-1])]
        return (
            None if (first_users >= row_splits[1:]).any() or ord(_OTHER) in codes else self.contents.tokens[first_users]
        )


class _SharedRendering(NamedTuple):
    """The rendering of one sequence of roles.

    Attributes:
        slots: For each piece: the index of the message whose content replaces it, or -1; and whether that content
            loses its leading and its trailing whitespace.
    """

    rendered: RenderedChat
    slots: IntArray
    conditions: CopyConditions


class PlainRenderer:
    """Renders those plain chats whose contents the template provably only copies."""

    def __init__(self, renderer: ChatRenderer) -> None:
        self._renderer = renderer
        self._get_shared_rendering = lru_cache(1024)(self._make_shared_rendering)
        self._get_literals = lru_cache(16)(lambda texts: LiteralMatcher([LiteralToken(text) for text in sorted(texts)]))

    def render(self, chats: PlainChats) -> tuple[IntArray, RenderedChats]:
        """Returns the indices of the chats that can use a shared rendering, and their renderings."""
        sequences, sequence_indices = deduplicate_words(chats.role_codes)
        candidates = [self._get_shared_rendering(sequence) for sequence in sequences]
        shared, is_shared = list(filter(None, candidates)), np.array([x is not None for x in candidates], np.bool_)
        contents, row_splits = chats.contents
        stripped = strip_whitespace(contents)
        is_ineligible = self._find_ineligible_contents(contents, stripped, shared)
        ineligible_counts = np.diff(compute_offsets(is_ineligible)[row_splits])
        indices = np.flatnonzero(is_shared[sequence_indices] & (ineligible_counts == 0))
        if not len(indices):
            return indices, RenderedChats.from_chats([])

        templates = RenderedChats.from_chats([rendering.rendered for rendering in shared])
        rows = (np.cumsum(is_shared) - 1)[sequence_indices[indices]]
        pieces = Ragged(np.arange(len(templates.pieces.tokens)), templates.pieces.row_splits).take(rows)
        messages, trims_left, trims_right = np.concatenate([rendering.slots for rendering in shared])[pieces.values].T
        # One buffer holds the contents and then the template's pieces, so each piece is a span of it.
        template_pieces = templates.pieces.tokens
        data = np.concatenate([contents.data, template_pieces.data])
        starts = template_pieces.starts[pieces.values] + len(contents.data)
        ends = template_pieces.ends[pieces.values] + len(contents.data)
        slots = np.flatnonzero(messages >= 0)
        sources = (messages + np.repeat(row_splits[indices], pieces.lengths))[slots]
        starts[slots] = np.where(trims_left[slots], stripped.starts[sources], contents.starts[sources])
        ends[slots] = np.where(trims_right[slots], stripped.ends[sources], contents.ends[sources])
        bounds = [column.take(rows) for column in templates.bounds]
        return indices, RenderedChats(TokenSpans(Strings(data, starts, ends), pieces.row_splits), bounds)

    def _find_ineligible_contents(
        self, contents: Strings, stripped: Strings, shared: list[_SharedRendering]
    ) -> BoolArray:
        """Returns whether each content is empty or fails a condition of any of the renderings."""
        absent_texts = frozenset(_ALWAYS_ABSENT.union(*(rendering.conditions.absent_texts for rendering in shared)))
        match_counts = self._get_literals(absent_texts).find(contents)[1].lengths
        is_ineligible: BoolArray = (stripped.sizes == 0) | (match_counts > 0)
        if any(rendering.conditions.is_stripped for rendering in shared):
            is_ineligible |= stripped.sizes < contents.sizes
        return is_ineligible

    def _make_shared_rendering(self, role_codes: str) -> _SharedRendering | None:
        """Renders `role_codes` with placeholder contents. Returns None if chats cannot share that rendering."""
        if _OTHER in role_codes or len(role_codes) > _MAX_MESSAGES:
            return None
        messages = [
            {"role": _ROLES[code], "content": f"{_LEFT}\ufdd0{index}\ufdd1{_RIGHT}"}
            for index, code in enumerate(role_codes)
        ]
        chat = Chat(messages, None, tuple(index for index, code in enumerate(role_codes) if code == _CONTEXT))
        conditions = self._renderer.find_conditions(chat)
        if conditions is None or not conditions.is_verbatim:
            return None
        try:
            rendered = self._renderer.render_placeholders(chat, _PLACEHOLDER)
        except Error:
            return None  # The per-chat rendering reports the error.
        slots = np.tile([-1, 0, 0], (len(rendered.pieces), 1))
        for start, stop in np.reshape(rendered.bounds.literals, (-1, 2)):
            if stop != start + 1 or not (match := _PLACEHOLDER.fullmatch(rendered.pieces[start])):
                return None
            slots[start] = int(match[2]), not match[1], not match[3]
        return None if rendered.omitted else _SharedRendering(rendered, slots, conditions)
