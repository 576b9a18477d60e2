"""The options of `build`: those of every field and transform, and those of the output and the runner."""

from tfpipe.core.errors import Error
from tfpipe.core.options import StringsOption, option, options_class
from tfpipe.fields.base import FieldBuilder, FieldContext, TextType
from tfpipe.fields.numbers import NumberBuilder
from tfpipe.fields.registry import FIELD_DEFINITIONS, AllFields
from tfpipe.readers.documents import TEXT_FLAG
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import PAIR, SOURCE_TEXT
from tfpipe.transforms.registry import AllTransforms

MAX_SHARDS = 99_999


@options_class
class BuildOptions(AllTransforms, AllFields):
    shuffle: bool = option(True, "Shuffle all of train across its shards.")
    num_shards: int | None = option(None, "For each split; by default, by its size.", minimum=1)
    runner: str = option("local", "Where tasks run. Arguments after -- go to Beam.", choices=("local", "beam"))
    beam_args: StringsOption = option((), "Beam's pipeline options.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.runner == "beam", "(arguments after --) needs --runner=beam", "beam_args")
        if (self.num_shards or 0) > MAX_SHARDS:
            raise Error(f"--num_shards must be at most {MAX_SHARDS:,}; got {self.num_shards:,}.")
        if self.decimal_mark and not any(isinstance(x, NumberBuilder) for x in self.create_field_builders()):
            raise Error("--decimal_mark needs --value_field or another field of numbers.")

    def create_field_builders(
        self, reused: StoredDataset | None = None, *, joins_target: bool = False, has_chat_template: bool = False
    ) -> list[FieldBuilder]:
        """Returns a builder for each requested field, the first text first.

        Args:
            reused: The dataset in --reuse. Its model needs new texts encoded like its own, word by word or with
                character offsets, although they may come without annotations.
            joins_target: Whether the tokenizer's model reads a prompt and its target as one text.
            has_chat_template: Whether the model or --chat_template gives one.
        """
        context = FieldContext(
            text_type=self._choose_text_type(reused),
            joins_target=joins_target and not self.pair_field,
            is_sampled=self.sample < 1,
            has_chat_template=has_chat_template,
            aligned_flag=self._choose_aligned_flag(reused),
        )
        return [builder for field in FIELD_DEFINITIONS for builder in field.create_builders(self, context)]

    def _choose_text_type(self, reused: StoredDataset | None) -> TextType:
        if self.chosen_field or self.messages_field:
            return "preference" if self.chosen_field else "chat"
        has_plain_text = not self.has_any("pair_field", "target_field", "target", "spans_field")
        return "words" if self.has_tags or (reused and reused.has_words and has_plain_text) else "text"

    def _choose_aligned_flag(self, reused: StoredDataset | None) -> str | None:
        """Returns the flag of the text that character offsets refer to, if any."""
        reuses_offsets = reused and SOURCE_TEXT in reused.schema and (PAIR in reused.schema) == bool(self.pair_field)
        is_plain = self._choose_text_type(reused) == "text" and not self.has_any(
            "target_field", "target", "negatives_field"
        )
        if not (self.spans_field or self.answer_field or (reuses_offsets and is_plain)):
            return None
        return "pair_field" if self.pair_field else TEXT_FLAG
