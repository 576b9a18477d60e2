"""Resolves the chat template of a build from the model, --chat_template and --template_args."""

import dataclasses
import json
from datetime import date

from tfpipe import io
from tfpipe.builder.options import BuildOptions
from tfpipe.core.errors import Error
from tfpipe.pretrained.chat.template import ChatTemplate
from tfpipe.storage import file_names
from tfpipe.text.words.vocabulary import Vocabulary

_SPECIAL_TOKEN_VARIABLES = {
    "bos_token": "start_id",
    "eos_token": "end_id",
    "pad_token": "pad_id",
    "unk_token": "unk_id",
}


def resolve_chat_template(options: BuildOptions, template: ChatTemplate | None, vocab: Vocabulary) -> ChatTemplate:
    """Returns the template for --messages_field. `template` is that of the pretrained model or the reused dataset."""
    if template is None:
        tokens = {
            name: vocab[token_id]
            for name, id_name in _SPECIAL_TOKEN_VARIABLES.items()
            if (token_id := vocab.special_token_ids[id_name]) is not None
        }
        template = ChatTemplate("", tokens)
    if options.chat_template is not None:
        template = template.with_source_file(options.chat_template)
    if not template.source:
        raise Error("This model has no chat template. --messages_field needs one: pass --chat_template=FILE.")
    if options.template_args is not None:
        template = template.with_arguments(options.template_args)
    assert vocab.end_id is not None  # A subword model without an end token has been rejected.
    build_date = _get_date(options) if template.uses_date else None
    return dataclasses.replace(template.with_end_id(vocab.end_id), date=build_date)


def _get_date(options: BuildOptions) -> str:
    """Returns the date stored in the existing dataset, so that it stays up to date, or else today's date."""
    path = io.join_path(options.output_dir, file_names.CHAT_TEMPLATE)
    if not options.overwrite and io.exists(path):
        try:
            return date.fromisoformat(json.loads(io.read_bytes(path))["date"]).isoformat()
        except ValueError, TypeError, KeyError:
            pass  # The existing dataset is a different build or is corrupt. Both are reported later.
    return date.today().isoformat()
