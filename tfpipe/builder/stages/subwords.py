"""Trains a subword model as part of a build."""

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle
from tfpipe.builder.stages import counting
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.splits import assign_splits
from tfpipe.builder.stages.transform import load_documents
from tfpipe.core.ragged import Ragged
from tfpipe.storage import checksums, file_names
from tfpipe.text.training.trainers import SubwordTrainer
from tfpipe.text.words.counts import WordCounts
from tfpipe.text.words.table import WordTable


def train_tokenizer(job: Job, blocks: list[CorpusBlock]) -> None:
    """Trains on the train split and writes the build's encoder."""
    shuffle = counting.create_hash_shuffle("counts/subwords", len(blocks))
    run_stage(job, "Finding words to train on", _send_words, [(block, shuffle) for block in blocks])
    counting.run_counting_stage(job, "Counting words to train on", [(shuffle, None)])
    run_stage(job, "Training the tokenizer", _train_and_write_model, [(shuffle,)])


def _send_words(job: Job, block: CorpusBlock, shuffle: Shuffle) -> None:
    documents, table, columns = load_documents(job, block), WordTable(), []
    text_builders = (builder for builder in documents.fields if builder.field.is_text)
    for texts in (texts for builder in text_builders for texts in builder.list_texts(documents.cells)):
        parts = map(_get_trainer(job).tokenize_block, texts.split_into_blocks())
        columns.append(Ragged.concatenate([Ragged(table.add(words), row_splits) for words, row_splits in parts]))
    is_train = job.options.get_train_mask(assign_splits(job, block, documents))
    counting.send_counts(job.workspace, shuffle, block.number, table.words, columns, is_train)


def _train_and_write_model(job: Job, shuffle: Shuffle) -> None:
    options, word_counts = job.options, WordCounts()
    counts = counting.load_counts(job, shuffle).exclude_words([f" {options.unk_token}"] if options.unk_token else [])
    word_counts.add(counts.words[counts.train_counts > 0], counts.train_counts[counts.train_counts > 0])
    encoder = options.create_encoder(_get_trainer(job).train(word_counts))
    job.workspace.write_output(file_names.ENCODER, checksums.serialize_json(encoder.to_config()))


def _get_trainer(job: Job) -> SubwordTrainer:
    return job.workspace.get_or_create("trainer", job.options.create_trainer)
