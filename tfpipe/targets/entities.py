"""Groups word tags into entities, as seqeval and conlleval do."""

import re
from collections.abc import Iterable

import numpy as np

from tfpipe.core.kernels import Array, IntArray

OUTSIDE = -1  # The type of the tag O.
_PREFIXED_TAG = re.compile(r"([BIESLU])(?:[-_](.*))?", re.DOTALL)


class TagScheme:
    """What each tag of BIO, IOB, BIOES or BILOU says, by tag id.

    An entity continues from one word to the next if their types are equal, the first tag `is_open` and the second
    `is_continuation`. A tag without a prefix, such as a part of speech, is an entity of one word.
    """

    def __init__(self, tags: Iterable[str]) -> None:
        matches = {tag: _PREFIXED_TAG.fullmatch(tag) for tag in tags}
        prefixes = [match[1] if match else "S" for match in matches.values()]
        labels = [None if tag == "O" else (match[2] or "") if match else tag for tag, match in matches.items()]
        self.labels = list(dict.fromkeys(label for label in labels if label is not None))  # By type.
        self.types = np.array([OUTSIDE if label is None else self.labels.index(label) for label in labels], np.int32)
        self.is_open, self.is_continuation = np.isin(prefixes, ["B", "I"]), np.isin(prefixes, ["I", "E", "L"])

    def find_entities(self, tag_ids: Array) -> tuple[IntArray, IntArray, Array]:
        """Returns the start, the exclusive end and the type of each entity in one sentence. The id -1 is like O."""
        types = np.where(tag_ids < 0, OUTSIDE, self.types[tag_ids])
        is_joined = self.is_open[tag_ids[:-1]] & self.is_continuation[tag_ids[1:]] & (types[:-1] == types[1:])
        starts = np.flatnonzero((types != OUTSIDE) & ~np.append(False, is_joined)[: len(types)])
        ends = np.flatnonzero((types != OUTSIDE) & ~np.append(is_joined, False)[: len(types)]) + 1
        return starts, ends, types[starts]
