"""What every task of one build receives."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfpipe.builder.options import BuildOptions
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.fields.base import FieldBuilder
from tfpipe.fields.split import SplitBuilder
from tfpipe.storage import file_names
from tfpipe.storage.manifest import ModelMetadata, VocabularyMetadata, read_manifest
from tfpipe.storage.schema import ROW, TEXT_VOCABULARY, SchemaField
from tfpipe.targets.special_tokens import SpecialTokenTemplate
from tfpipe.text.encoder import Encoder
from tfpipe.text.normalizing.normalizers import Normalizer
from tfpipe.text.words.vocabulary import Vocabulary
from tfpipe.transforms.base import FlatMap, Transform, TransformContext

if TYPE_CHECKING:
    from tfpipe.pretrained.chat.encoder import ChatEncoder


@dataclasses.dataclass(frozen=True)
class Job:
    """A build's resolved configuration, and its workspace. Beam sends it to every worker."""

    options: BuildOptions
    workspace: Workspace
    # These depend on what the files hold, so they are empty during the first stage.
    fields: Mapping[str, Sequence[FieldBuilder]] = dataclasses.field(default_factory=dict)  # By source.
    transforms: Sequence[Transform] = ()
    model: ModelMetadata | None = None

    def with_fields(self, fields: Mapping[str, Sequence[FieldBuilder]], model: ModelMetadata | None) -> Job:
        """Returns the job for the stages after the first."""
        options = self.options
        for builder in fields["text"]:
            if isinstance(builder, SplitBuilder):
                options = options.with_values(splits=",".join(builder.split_names))
        job = dataclasses.replace(self, options=options, fields=fields, model=model)
        return dataclasses.replace(job, transforms=options.create_transforms(job.transform_context))

    @property
    def transform_context(self) -> TransformContext:
        tokenizer = self.options.create_trainer() if self.options.trains_tokenizer else self.encoder.tokenizer
        template = SpecialTokenTemplate.from_vocabulary(self._get_known_vocabulary())
        if self.model:
            template = SpecialTokenTemplate.from_json(self.model.special_token_template)
        max_length = self.model.max_length if self.model else None
        return TransformContext(self.fields, tokenizer, template, max_length, self.options.on_invalid)

    def _get_known_vocabulary(self) -> Vocabulary | VocabularyMetadata:
        """Returns a vocabulary that has START and END if the dataset's will. Transforms need only their number."""
        if self.options.reuse:
            return read_manifest(self.options.reuse).vocabularies[TEXT_VOCABULARY]
        if self.options.has_word_list:
            return self.options.vocab.load_vocabulary()
        return Vocabulary.with_special_tokens([])

    @property
    def flat_maps(self) -> list[FlatMap]:
        return [transform for transform in self.transforms if isinstance(transform, FlatMap)]

    @property
    def encoder(self) -> Encoder:
        """It is read from the new dataset, since a stage may have trained it."""
        return self.workspace.get_or_create(
            "encoder", lambda: Encoder.from_config(json.loads(self.workspace.read_output(file_names.ENCODER)))
        )

    def get_chat_encoder(self) -> ChatEncoder:
        from tfpipe.pretrained.chat.encoder import ChatEncoder  # Jinja is slow to import.
        from tfpipe.pretrained.chat.template import ChatTemplate

        def create_encoder() -> ChatEncoder:
            template = ChatTemplate.from_config(json.loads(self.workspace.read_output(file_names.CHAT_TEMPLATE)))
            tokenizer = self.encoder.subword_tokenizer
            assert tokenizer is not None
            return ChatEncoder(template, tokenizer, self.encoder.allow_special, self.options.allow_dropped)

        return self.workspace.get_or_create("chat", create_encoder)

    @property
    def normalizers(self) -> Sequence[Normalizer]:
        """Unlike `encoder`, they are available before a tokenizer has been trained."""
        return self.options.create_normalizers() if self.options.trains_tokenizer else self.encoder.normalizers

    def get_schema(self, source: str) -> tuple[SchemaField, ...]:
        """Returns the stored fields of a source's documents."""
        builders = (builder for builder in self.fields[source] if builder.is_stored)
        fields = (field for builder in builders for field in (builder.field, *builder.auxiliary_fields))
        return ROW, *fields, *(field for flat_map in self.flat_maps for field in flat_map.added_fields)

    @property
    def vocabulary_builders(self) -> dict[str, FieldBuilder]:
        """The first field that holds the ids of each vocabulary, by vocabulary name."""
        builders: dict[str, FieldBuilder] = {}
        for builder in self.fields["text"]:
            if builder.vocabulary_name:
                builders.setdefault(builder.vocabulary_name, builder)
        return builders
