"""The special tokens around the texts of a row."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from tfpipe.core.errors import Error
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import TEXT_VOCABULARY


@dataclass(frozen=True, kw_only=True)
class SpecialTokenTemplate:
    """The source of every special token that a target adds, so that another model's format needs only other values.

    Encoder input:          prefix, text, suffix; or prefix, text, separator, pair, suffix
    Decoder labels:         target_prefix, target text, target_suffix. Its input begins with decoder_start_id.
    Causal language model:  the input is start_id, text; the labels are text, end_id
    """

    pad_id: int
    start_id: int
    end_id: int
    prefix: tuple[int, ...]
    separator: tuple[int, ...]
    suffix: tuple[int, ...]
    pair_type_id: int | None  # The type id, 0 or 1, of the pair and all after it. None if the model has another scheme.
    decoder_start_id: int
    target_prefix: tuple[int, ...]
    target_suffix: tuple[int, ...]  # Never empty: a decoder must learn to stop.

    @property
    def ids(self) -> set[int]:
        """The special tokens that a target may put beside a text."""
        enclosing_ids = (*self.prefix, *self.separator, *self.suffix, *self.target_prefix, *self.target_suffix)
        return {self.start_id, self.end_id, self.decoder_start_id, *enclosing_ids}

    @classmethod
    def from_dataset(cls, dataset: StoredDataset) -> Self:
        model = dataset.manifest.model
        if model:
            return cls.from_json(model.special_token_template)
        return cls.from_vocabulary(dataset.manifest.vocabularies[TEXT_VOCABULARY])

    @classmethod
    def from_vocabulary(cls, vocab: Any) -> Self:
        """Returns BERT's template, with those of PAD, START and END that `vocab` has. A word list may lack any.

        Without PAD, rows are padded with UNK. `check_special_tokens` rejects the targets that need the others.
        """
        prefix, suffix = (() if token_id is None else (token_id,) for token_id in (vocab.start_id, vocab.end_id))
        start, end = vocab.start_id or 0, vocab.end_id or 0
        return cls(
            pad_id=(vocab.unk_id if vocab.pad_id is None else vocab.pad_id) or 0,
            start_id=start,
            end_id=end,
            prefix=prefix,
            separator=suffix,
            suffix=suffix,
            pair_type_id=1,
            decoder_start_id=start,
            target_prefix=(),
            target_suffix=(end,),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "pad": self.pad_id,
            "start": self.start_id,
            "end": self.end_id,
            "before": self.prefix,
            "between": self.separator,
            "after": self.suffix,
            "pair_type": self.pair_type_id,
            "decoder_start": self.decoder_start_id,
            "before_target": self.target_prefix,
            "after_target": self.target_suffix,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            pad_id=values["pad"],
            start_id=values["start"],
            end_id=values["end"],
            prefix=tuple(values["before"]),
            separator=tuple(values["between"]),
            suffix=tuple(values["after"]),
            pair_type_id=values["pair_type"],
            decoder_start_id=values["decoder_start"],
            target_prefix=tuple(values["before_target"]),
            target_suffix=tuple(values["after_target"]),
        )


def find_missing_tokens(dataset: StoredDataset) -> list[str]:
    """Returns those of "start" and "end" that the dataset's word list has no token for."""
    vocab = dataset.manifest.vocabularies[TEXT_VOCABULARY]
    return [name for name, token_id in (("start", vocab.start_id), ("end", vocab.end_id)) if token_id is None]


def check_special_tokens(dataset: StoredDataset, subject: str, required: Collection[str] = ("start", "end")) -> None:
    """Raises if the dataset's word list lacks a `required` token. `subject` is the argument or call that needs it."""
    if missing := [name for name in find_missing_tokens(dataset) if name in required]:
        raise Error(
            f"{subject} needs {' and '.join(map(str.upper, missing))}, which the word list of {dataset.name} lacks. "
            f"Build it with {' and '.join(f'--{name}_token' for name in missing)}; one word can be both START and END. "
            "For rows of only the texts' ids, call input_fn with target=None."
        )


def get_max_length(dataset: StoredDataset) -> int | None:
    """Returns the maximum sequence length of the dataset's pretrained model, if it has one."""
    return None if dataset.manifest.model is None else dataset.manifest.model.max_length
