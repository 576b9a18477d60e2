"""Every field. The options of `build` inherit from each, which is how type checkers see its keywords."""

from typing import cast

from tfpipe.core.options import options_class
from tfpipe.fields.aligned import AlignedTextField
from tfpipe.fields.answers import AnswerField
from tfpipe.fields.base import FieldDefinition
from tfpipe.fields.chat import ChatField
from tfpipe.fields.fasttext import FastTextField
from tfpipe.fields.features import FeatureFields
from tfpipe.fields.first_text import TextField
from tfpipe.fields.group import GroupField
from tfpipe.fields.id import IdField
from tfpipe.fields.keyword_columns import KeywordColumnsField
from tfpipe.fields.keywords import KeywordsField
from tfpipe.fields.label import LabelField
from tfpipe.fields.pair import PairField
from tfpipe.fields.preference import PreferenceField
from tfpipe.fields.spans import SpansField
from tfpipe.fields.split import SplitField
from tfpipe.fields.tags import TagsField
from tfpipe.fields.target import TargetField
from tfpipe.fields.value import ValueField
from tfpipe.fields.weight import WeightField
from tfpipe.fields.words import WordsField


@options_class
class AllFields(
    # A document's first text is one of the first five.
    TextField,
    WordsField,
    ChatField,
    PreferenceField,
    AlignedTextField,
    PairField,
    TargetField,
    KeywordsField,
    KeywordColumnsField,
    LabelField,
    FastTextField,
    ValueField,
    TagsField,
    SpansField,
    AnswerField,
    IdField,
    WeightField,
    FeatureFields,
    GroupField,
    SplitField,
):
    pass


FIELD_DEFINITIONS = cast(tuple[type[FieldDefinition], ...], AllFields.__bases__)
