"""The lines and notes of a summary about a word list or an extended vocabulary."""

from collections.abc import Iterator

from tfpipe.core.errors import quote_text
from tfpipe.core.formatting import format_count
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import TEXT_VOCABULARY
from tfpipe.text.subwords.tokenizer import CONVENTIONAL_SPECIAL_TOKENS

_MAX_UNKNOWN_FRACTION = 0.25  # Of the tokens. Above it, a note questions the preprocessing.
_MAX_WORDS_LISTED = 5


def describe_vocabulary(dataset: StoredDataset) -> dict[str, str]:
    """Returns lines of the summary, by title."""
    lines, manifest = {}, dataset.manifest
    if manifest.options.has_word_list:
        vocab = dataset.vocab
        lines["word list"] = ", ".join(
            f"no {name[:-3].upper()}" if i is None else f"{name[:-3].upper()} is {quote_text(vocab[i], 30)} ({i:,})"
            for name, i in vocab.special_token_ids.items()
        )
    if length := manifest.options.sequence_length:
        lines["sequence length"] = f"rows are padded or truncated to {length:,} ids, as the TextVectorization does"
    for name, metadata in manifest.vocabularies.items():
        if (old_size := metadata.reused_size) is not None:
            words = [quote_text(x, 30) for x in dataset.get_vocabulary(name)[old_size : old_size + _MAX_WORDS_LISTED]]
            words += ["..."] if metadata.size - old_size > _MAX_WORDS_LISTED else []
            line = f"{metadata.size - old_size:,} after the {format_count(old_size, 'reused id')}"
            title = "new words" if name == TEXT_VOCABULARY else f"new {name}"
            lines[title] = f"{line}: {', '.join(words)}" if words else line
    return lines


def diagnose_word_list(dataset: StoredDataset) -> Iterator[str]:
    manifest = dataset.manifest
    if not manifest.options.has_word_list or manifest.options.reuse:
        return
    vocab = dataset.vocab
    if vocab.pad_id is None:
        yield "The word list has no padding token, so rows are padded with UNK. If it has one, pass --pad_token."
    for name in ("start", "end"):
        tokens = [token for token in CONVENTIONAL_SPECIAL_TOKENS[f"{name}_id"] if token in vocab]
        if tokens and vocab.special_token_ids[f"{name}_id"] is None:
            yield f"Rows have no {name.upper()}. If the model expects one, pass --{name}_token={tokens[0]!r}."
    token_count = sum(split.token_count for split in manifest.splits.values())
    if manifest.sum_counter("unknown_tokens") > _MAX_UNKNOWN_FRACTION * token_count:
        yield "Much of this text is not in the word list. Was the list made with another tokenizer or normalization?"
