"""Runs the stages in order, and gathers their results into the manifest."""

from collections import Counter, defaultdict

import numpy as np

from tfpipe.builder.output_changes import BUILD_REVISION
from tfpipe.builder.plan import BuildPlan
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.stages import counting, dropped_rows, overlap, staging, subwords, tokenize, vocabularies
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.duplicate_clusters import write_duplicate_summary
from tfpipe.builder.stages.near_dedupe import run_near_dedupe
from tfpipe.builder.stages.splits import assign_block_positions
from tfpipe.builder.stages.stratify import stratify_blocks
from tfpipe.builder.stages.tokenize import TokenizeResult
from tfpipe.builder.stages.transform import run_corpus_filter
from tfpipe.builder.stages.writing import SplitCounters, sum_counters, write_splits
from tfpipe.core.errors import Error
from tfpipe.core.moments import Moments, compute_mean_and_variance
from tfpipe.core.version import VERSION
from tfpipe.storage import checksums, file_names
from tfpipe.storage.manifest import (
    EmbeddingMetadata,
    FeatureStats,
    Manifest,
    VocabularyMetadata,
    read_manifest,
)
from tfpipe.storage.schema import RESPONSE_SPANS, sort_fields
from tfpipe.storage.tfds import make_tfds_files
from tfpipe.text.normalizing.normalizers import UNICODE_VERSION
from tfpipe.transforms.base import CorpusFilter
from tfpipe.transforms.blank import BLANK
from tfpipe.transforms.invalid import INVALID
from tfpipe.transforms.near_dedupe import NearDuplicateFilter


def run_stages(job: Job, plan: BuildPlan) -> Manifest:
    """Writes all files of the dataset but the manifest, which it returns."""
    job, blocks = _prepare_blocks(job, plan)
    options, workspace = job.options, job.workspace
    if plan.tokenizer_setup.encoder is None:
        subwords.train_tokenizer(job, blocks)

    shuffles = {name: counting.create_hash_shuffle(f"counts/{name}", len(blocks)) for name in job.vocabulary_builders}
    overlap_shuffle = overlap.create_overlap_shuffle(job, blocks)
    tasks = [(block, shuffles, overlap_shuffle) for block in blocks]
    results = [TokenizeResult(*result) for result in run_stage(job, "Tokenizing", tokenize.tokenize_block, tasks)]
    write_duplicate_summary(job, blocks, results)
    workspace.release_scratch("staged")
    counters = sum_counters(job, [result.counters for result in results])
    drop_counts = dict(sum((Counter(result.drop_counts) for result in results), Counter[str]()))
    if blocks:
        _check_invalid_rows(blocks, results)
        _check_documents_remain(job, counters, drop_counts)
        _check_special_tokens(job, sum(counters, Counter[str]()))
    if block_numbers := [block.number for block, result in zip(blocks, results, strict=True) if result.drop_counts]:
        run_stage(job, "Listing dropped rows", dropped_rows.write_table, [(block_numbers,)])
        workspace.release_scratch("dropped")

    overlap_counts = overlap.count_overlap(job, overlap_shuffle)
    is_train = options.get_train_mask(np.arange(len(counters)))
    token_count = sum(counters[i].get("source_tokens", counters[i]["tokens"]) for i in np.flatnonzero(is_train))
    metadata = vocabularies.run_vocabulary_stages(job, shuffles, blocks, token_count)
    workspace.release_scratch("counts")

    schema, splits = sort_fields(job.get_schema("text") if plan.write_shards else ()), {}
    if plan.write_shards:
        for name, split_counters, count in zip(options.split_names, counters, overlap_counts, strict=True):
            if name != "train" and "train" in options.split_names:
                split_counters["in_train"] = count
        splits = write_splits(job, blocks, results, counters)
        for name, value in make_tfds_files(schema, splits).items():
            workspace.write_output(name, checksums.serialize_json(value))
    reused = read_manifest(options.reuse) if options.reuse else None
    return Manifest(
        tfpipe_version=VERSION,
        build_revision=BUILD_REVISION,
        unicode_version=UNICODE_VERSION,
        fingerprint=plan.fingerprint,
        settings=plan.settings,
        schema=schema,
        model=plan.tokenizer_setup.metadata,
        vocabularies={name: VocabularyMetadata.from_json(values) for name, values in metadata.vocabularies.items()},
        embeddings=EmbeddingMetadata.from_json(metadata.embeddings)
        if metadata.embeddings
        else plan.tokenizer_setup.embedding_metadata,
        feature_stats=_compute_feature_stats(results, reused.feature_stats if reused else {}),
        blank_document_count=drop_counts.pop(BLANK, 0),
        drop_counts=drop_counts,
        drop_reasons=dropped_rows.get_drop_reasons(job),
        conflicting_duplicate_count=sum(result.conflict_count for result in results),
        is_unsegmented=5 * sum(x.unsegmented_char_count for x in results) > sum(x.sampled_char_count for x in results),
        has_unanswerable=any(split["unanswerable"] for split in counters) or bool(reused and reused.has_unanswerable),
        splits=splits,
        files=dict(sorted(workspace.output_entries.items())),
    )


def _prepare_blocks(job: Job, plan: BuildPlan) -> tuple[Job, list[CorpusBlock]]:
    """Runs the stages before tokenizing. Returns the job with its fields and transforms, and the blocks."""
    workspace, setup = job.workspace, plan.tokenizer_setup
    if setup.encoder:
        workspace.write_output(file_names.ENCODER, checksums.serialize_json(plan.encoder_config))
        workspace.get_or_create("encoder", lambda: setup.encoder)
    if setup.embeddings is not None:
        workspace.write_output(file_names.EMBEDDINGS, checksums.serialize_array(setup.embeddings))
    if setup.chat_config:
        workspace.write_output(file_names.CHAT_TEMPLATE, checksums.serialize_json(setup.chat_config))
    fields, blocks = staging.stage_sources(job, plan)
    job = job.with_fields(fields, setup.metadata)
    for transform in job.transforms:
        if isinstance(transform, CorpusFilter):
            blocks = run_corpus_filter(job, blocks, transform)
        elif isinstance(transform, NearDuplicateFilter):
            blocks = run_near_dedupe(job, blocks, transform)
    if job.options.stratify:
        blocks = stratify_blocks(job, blocks)
    return job, assign_block_positions(job, blocks) if job.options.split_by == "position" else blocks


def _compute_feature_stats(
    results: list[TokenizeResult], reused_stats: dict[str, FeatureStats]
) -> dict[str, FeatureStats]:
    """Returns the statistics of each numeric feature. Those of a reused dataset stay, as its vocabularies do."""
    stats = {}
    for name in results[0].moments if results else ():
        mean, variance = compute_mean_and_variance(Moments(*result.moments[name]) for result in results)
        stats[name] = reused_stats.get(name, FeatureStats(mean=mean, variance=variance))
    return stats


def _check_invalid_rows(blocks: list[CorpusBlock], results: list[TokenizeResult]) -> None:
    """Raises if --on_invalid=skip dropped most rows of any source."""
    validations_by_source = defaultdict(list)
    for block, result in zip(blocks, results, strict=True):
        validations_by_source[block.source].append([dropped_rows.InvalidRowStats(*x) for x in result.validations])
    for source, validations in validations_by_source.items():
        dropped_rows.check_invalid_fraction(source, validations)


def _check_documents_remain(job: Job, counters: SplitCounters, drop_counts: dict[str, int]) -> None:
    """Raises if train or, in a build without it, every split is empty."""
    options = job.options
    counts = dict(zip(options.split_names, (split["documents"] for split in counters), strict=True))
    total = sum(counts.values())
    if counts.get("train", total):
        return
    if len(options.split_fractions) > 1 and any(counts[name] for name in options.split_fractions):
        hint = "" if options.split_field else " Give it more in --splits."
        raise Error(f"None of the {total:,} documents fell into train.{hint}")
    reasons = [
        f"{count:,} are {reason}" if reason in (BLANK, INVALID) else f"--{reason} drops {count:,}"
        for reason, count in drop_counts.items()
    ]
    raise Error(f"No document of --text is left: {', '.join(reasons)}.")


def _check_special_tokens(job: Job, totals: Counter[str]) -> None:
    """Raises if most documents contain a special token's text, and no option says how to encode it."""
    options, count = job.options, totals["spell_specials_beside_unk"]
    has_chats = RESPONSE_SPANS in job.get_schema("text")
    # A tokenizer that this build trains postdates the text, and lists of messages are not pre-rendered chats.
    is_unambiguous = options.allow_special or options.reuse or options.trains_tokenizer or has_chats
    document_count = totals.get("source_documents", totals["documents"])
    if 2 * count > document_count and not is_unambiguous:
        raise Error(
            f"{count:,} of the {document_count:,} documents contain the text of one of the model's special "
            "tokens. If those are meant as special tokens, as in chats that were rendered beforehand, pass "
            "--allow_special=all or list them. To keep them as text, pass --allow_special=none."
        )
