"""A number to predict, for regression."""

from tfpipe.core.options import option, options_class
from tfpipe.fields.base import FieldBuilder, FieldContext, FieldDefinition, FieldStatistics
from tfpipe.fields.numbers import NumberBuilder, NumberOptions
from tfpipe.storage.schema import VALUE


@options_class
class ValueField(NumberOptions, FieldDefinition):
    help_group = "Classifying and scoring"

    value_field: str | None = option(None, "The field with a number to predict.")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [ValueBuilder(self, "value_field", self.value_field)] if self.value_field else []


class ValueBuilder(NumberBuilder):
    field = VALUE
    noun = "value"
    is_label = is_optional_in_held_out = True

    def is_missing(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> bool:
        """Returns whether all values are empty, or -1 if --text has no negative value, as GLUE's withheld scores."""
        withheld_count = 0 if train_statistics.counts["negative"] else statistics.counts["minus_one"]
        return statistics.present_count == withheld_count
