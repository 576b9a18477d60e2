"""The options that name a build's texts and divide them into splits. Every field and transform may read them."""

import math
import re
from collections.abc import Mapping

import numpy as np

from tfpipe.config.vocabulary import VocabularyOptions
from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.options import REQUIRED, Converted, OptionalPathOption, SourcesOption, option, options_class
from tfpipe.storage.dropped_rows import SOURCE_NAMES
from tfpipe.storage.file_names import SPLIT_PATTERN

HELD_OUT_SPLITS = SOURCE_NAMES[1:]  # The splits that can come as files of their own.
ALIGNED_INPUT_TYPES = ("keywords", "target")  # The flags whose files pair up with those of --text, line by line.
_SPLIT_FRACTION = re.compile(rf"\s*({SPLIT_PATTERN})\s*=\s*(\d+\.?\d*(?:e-\d+)?|\.\d+)\s*")


def get_input_flag(source: str, input_type: str) -> str:
    """Returns the flag that names some files: "keywords" for the source "text", and "test_keywords" for "test"."""
    return input_type if source == "text" else f"{source}_{input_type}"


@options_class
class CorpusOptions(VocabularyOptions):
    """A source is the files of one flag: "text", which --splits divides, or a held-out split."""

    text: SourcesOption = option(REQUIRED, "The corpus: files, globs or URLs; repeatable.", path=True, tables=True)
    validation_text: SourcesOption = option((), "Files that are the validation split.", path=True, tables=True)
    test_text: SourcesOption = option((), "Files that are the test split.", path=True, tables=True)
    splits: Converted[str | Mapping[str, float] | None, str | None] = option(
        None, "How to divide --text, such as train=0.9,validation=0.1. Default: train=1."
    )
    split_by: str = option("text", "What chooses a document's split.", choices=("text", "keywords", "position"))
    stratify: bool = option(False, "Divide each class by --splits, to within one document or group.")
    split_field: str | None = option(
        None,
        "The field that names each row's split: train, validation, dev, test, foldN, or those that --splits lists.",
    )
    reuse: OptionalPathOption = option(
        None, "Encode with this dataset's tokenizer, vocabularies and embedding matrix.", path=True
    )
    extend_vocab: bool = option(False, "With --reuse: append new words, keywords and matrix rows after the old ids.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.reuse, "needs --reuse, the dataset to extend", "extend_vocab")
        for split in HELD_OUT_SPLITS:
            texts = self.get_patterns(split, "text")
            for input_type in ALIGNED_INPUT_TYPES:
                self.reject_unless(
                    texts and self.get_patterns("text", input_type),
                    f"needs --{split}_text and --{input_type}",
                    get_input_flag(split, input_type),
                )
            if texts and split in self.split_fractions:
                raise Error(f"Both --text and --{split}_text would give the split {split}. Name another in --splits.")
        if self.split_by == "keywords" and not self.has_any("keywords", "keywords_field", "keyword_columns"):
            raise Error("--split_by=keywords needs --keywords, --keywords_field or --keyword_columns.")
        self.reject_unless(
            not self.split_field, "does not go with --split_field, which decides", "split_by", "stratify"
        )
        has_fractions = len(self.split_fractions) > 1
        self.reject_unless(has_fractions, "needs --splits with two or more fractions", "split_by", "stratify")
        self.reject_unless(self.split_by != "position", "does not go with --split_by=position", "stratify")

    def validate_with_format(self) -> None:
        """Runs the checks that need the detected format, which can imply labels or tags. Subclasses add them."""

    @property
    def limits_words(self) -> bool:
        return self.extend_vocab or super().limits_words

    def get_patterns(self, source: str, input_type: str) -> tuple[str, ...]:
        """Returns the paths of a source's "text" files, or of its aligned files of one type."""
        return getattr(self, get_input_flag(source, input_type))

    @property
    def split_fractions(self) -> dict[str, float]:
        """The fraction of --text that each split gets. With --split_field it is 0, and only listed splits are known."""
        if self.split_field:
            names = [name.strip().lower() for name in self.splits.split(",")] if self.splits else []
            if not all(re.fullmatch(SPLIT_PATTERN, name) for name in names):
                raise Error(f"With --split_field, --splits takes names alone, like train,test; got {self.splits!r}.")
            return dict.fromkeys(names, 0.0)
        if self.splits is None:
            return {"test" if self.reuse and not self.extend_vocab else "train": 1.0}
        matches = [_SPLIT_FRACTION.fullmatch(item) for item in self.splits.split(",")]
        fractions = {match[1].lower(): float(match[2]) for match in matches if match}
        if len(fractions) < len(matches) or not all(fractions.values()):
            raise Error(
                f"--splits takes distinct names with fractions above 0, like train=0.9,test=0.1; got {self.splits!r}."
            )
        if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
            raise Error(f"The fractions in --splits must add up to 1; these add up to {total:g}.")
        return fractions

    @property
    def split_names(self) -> list[str]:
        return [*self.split_fractions, *(split for split in HELD_OUT_SPLITS if self.get_patterns(split, "text"))]

    def get_train_mask(self, splits: IntArray) -> BoolArray:
        """Returns which indices into `split_names` are train; all of them if there is no such split."""
        names = self.split_names
        return splits == names.index("train") if "train" in names else np.ones(len(splits), np.bool_)

    def get_split_source(self, split: str) -> str:
        """Returns "text" for a split of --splits, and `split` itself for a held-out split."""
        return "text" if split in self.split_fractions else split
