"""The tokenizer of a build: created from the flags, or taken from a pretrained model or another dataset."""

from typing import Any, NamedTuple

from tfpipe import io
from tfpipe.builder.class_names import parse_id2label
from tfpipe.builder.options import BuildOptions
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import FloatArray
from tfpipe.storage import file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.manifest import EmbeddingMetadata, ModelMetadata
from tfpipe.text.encoder import Encoder
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.subwords.tokenizer import SubwordTokenizer, fill_missing_special_ids
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.words.vocabulary import Vocabulary

_FORMAT_2_TOKENIZERS = (HuggingFaceTokenizer, UnigramTokenizer)  # 0.3.0 cannot load the others.


class TokenizerSetup(NamedTuple):
    encoder: Encoder | None  # None while there is a tokenizer still to be trained.
    metadata: ModelMetadata | None = None
    chat_config: dict[str, Any] | None = None  # The configuration of a ChatTemplate.
    labels: tuple[str, ...] = ()  # Of a pretrained classifier, by id.
    trains_bpe: bool = False
    embeddings: FloatArray | None = None  # The matrix of a static-embedding model.

    @property
    def embedding_metadata(self) -> EmbeddingMetadata | None:
        return None if self.embeddings is None else EmbeddingMetadata(self.embeddings.shape[1])

    @property
    def joins_texts(self) -> bool:
        """Whether a prompt and its target are tokenized as one text, as a decoder-only model reads them."""
        if self.metadata:
            return self.metadata.is_decoder_only
        tokenizer = self.encoder and self.encoder.tokenizer
        return self.trains_bpe or (isinstance(tokenizer, HuggingFaceTokenizer) and tokenizer.spec.is_byte_level)


def load_tokenizer_setup(options: BuildOptions, reused: StoredDataset | None) -> TokenizerSetup:
    template = None
    if reused:
        setup = TokenizerSetup(reused.encoder, reused.manifest.model)
        template = reused.read_chat_template() if file_names.CHAT_TEMPLATE in reused.manifest.files else None
    elif options.pretrained is not None:
        from tfpipe.pretrained.model import PretrainedModel  # Jinja is slow to import.

        model = PretrainedModel.load(options.pretrained, with_embeddings=not options.train_vectors)
        # A dataset gets shared, so only the last component of a directory's path is kept.
        name = model.name if model.revision else io.get_basename(model.name)
        format_version = 2 if isinstance(model.tokenizer, _FORMAT_2_TOKENIZERS) else 3
        metadata = ModelMetadata(name, model.revision, model.max_length, model.special_token_template, format_version)
        encoder, labels = options.create_encoder(model.tokenizer), parse_id2label(model.id2label)
        setup = TokenizerSetup(encoder, metadata, labels=labels, embeddings=model.embeddings)
        template = model.chat
    elif options.trains_tokenizer:
        options.create_normalizers()  # Reports an invalid pattern before the corpus is read.
        setup = TokenizerSetup(None, trains_bpe=options.tokenizer == "bpe")
    else:
        setup = TokenizerSetup(options.create_encoder(options.create_tokenizer()))
    tokenizer = setup.encoder and setup.encoder.subword_tokenizer
    if not tokenizer:
        if options.messages_field:
            raise Error("--messages_field needs a model's own tokenizer. Name one with --pretrained or --vocab_file.")
        return setup
    vocab = reused.vocab if reused else create_subword_vocabulary(tokenizer, options)
    if options.messages_field or options.chat_template or (options.may_have_chats and template and template.source):
        from tfpipe.builder.chat_template import resolve_chat_template  # Jinja is slow to import.

        template = resolve_chat_template(options, template, vocab)
    return setup._replace(chat_config=template.to_config()) if template and template.source else setup


def create_subword_vocabulary(tokenizer: SubwordTokenizer, options: BuildOptions) -> Vocabulary:
    """Returns the model's vocabulary, with the special tokens that the flags name."""
    special_ids = tokenizer.vocab.special_token_ids
    for name in ("start", "end", "pad", "mask"):
        if (piece := getattr(options, f"{name}_token")) is not None:
            special_ids[f"{name}_id"] = tokenizer.token_to_id(piece)
            if special_ids[f"{name}_id"] is None:
                raise Error(f"--{name}_token is {quote_text(piece)}, which is no piece of this model.")
    if special_ids["end_id"] is None:
        raise Error(
            "This model has no special token with a usual name for END, such as </s>. Name one with --end_token."
        )
    return fill_missing_special_ids(Vocabulary(tokenizer.vocab.tokens, **special_ids))
