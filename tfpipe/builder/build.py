"""The entry points of a build, which turns a corpus, keywords and word vectors into a dataset."""

import logging
import warnings

from tfpipe import io
from tfpipe.builder.inputs import check_unchanged
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.output_changes import find_output_change
from tfpipe.builder.plan import BuildPlan, create_build_plan
from tfpipe.builder.runtime.lock import lock_directory
from tfpipe.builder.runtime.output import OutputTransaction
from tfpipe.builder.runtime.scratch import ScratchFileError
from tfpipe.builder.stages.driver import run_stages
from tfpipe.builder.worker_paths import open_job
from tfpipe.config.vocabulary import VocabularyOptions
from tfpipe.core.errors import DataWarning, Error, escape_unprintable
from tfpipe.core.keyword_api import accept_keywords, replace_flags
from tfpipe.core.threads import use_workers
from tfpipe.data import DataFolder
from tfpipe.storage.manifest import write_manifest
from tfpipe.summary.notes import collect_notes
from tfpipe.vectors.gensim_models import import_gensim_models

_log = logging.getLogger("tfpipe")


@accept_keywords(BuildOptions)
def build(options: BuildOptions) -> DataFolder:
    """Tokenizes documents into a dataset of sharded TFRecords, as `tfpipe build` does.

    Each note of the summary is also issued as a `DataWarning`. An option whose flag is repeatable or takes commas
    accepts a list.

    Returns:
        The dataset, as `load` returns it.

    Raises:
        Error: An input or an option is invalid, or `output_dir` holds a different dataset and `overwrite` is false.
        StorageError: A disk or an object store failed. The same call resumes the build.
    """
    return _build_dataset(options, write_shards=True)


@accept_keywords(VocabularyOptions)
def build_embeddings(options: VocabularyOptions) -> DataFolder:
    """Builds only the vocabulary and the embedding matrix, as `tfpipe embeddings` does.

    Returns:
        A dataset without splits, as `load` returns it.

    Raises:
        Error: An input or an option is invalid, or neither `vectors` nor `train_vectors` is given.
        StorageError: A disk or an object store failed.
    """
    if options.vectors is None and options.train_vectors is None and options.pretrained is None:
        raise Error("--vectors or --train_vectors is required.")
    return _build_dataset(BuildOptions(**options.to_dict()), write_shards=False)


def _build_dataset(options: BuildOptions, *, write_shards: bool) -> DataFolder:
    with use_workers(options.workers):
        dataset = _execute_plan(create_build_plan(options, write_shards=write_shards))
    for note in collect_notes(dataset):
        # Stack level 4 is the caller of `build` or `build_embeddings`.
        warnings.warn(escape_unprintable(replace_flags(note, BuildOptions)), DataWarning, stacklevel=4)
    return dataset


def _execute_plan(plan: BuildPlan) -> DataFolder:
    """Locks the output directory and returns its dataset, which is built unless it is already up to date."""
    options, output_directory = plan.options, plan.options.output_dir
    transaction = OutputTransaction(output_directory, plan.work_key, options.temp_dir)
    with lock_directory(output_directory):
        if transaction.recover():
            return DataFolder(output_directory)
        existing_manifest, _ = transaction.read_existing_build(overwrite=options.overwrite)
        if existing_manifest and not options.overwrite:
            if difference := plan.describe_difference(existing_manifest):
                raise Error(
                    f"{io.redact_path(output_directory)} holds another build: {difference}. "
                    "Pass --overwrite to replace it."
                )
            dataset = DataFolder(output_directory)
            if change := find_output_change(dataset, plan.fields):
                raise Error(
                    f"{dataset.name} was built by an earlier version of tfpipe, {change.reason}. "
                    "Pass --overwrite to build it again."
                )
            dataset.check_files(list(existing_manifest.files))
            _log.info("%s is up to date.", dataset.name)
            if plan.filter_function:
                _log.warning(
                    "The filter %s was not run: its code and data are unchanged. If a file or a service that it reads "
                    "has changed, overwrite %s.",
                    plan.filter_function.name,
                    dataset.name,
                )
            return dataset
        if options.train_vectors:
            import_gensim_models("--train_vectors")  # Reports a missing gensim before the corpus is read.
        try:
            _build_and_commit(plan, transaction)
        except ScratchFileError:  # The transaction has discarded the temporary files.
            _log.info("The temporary files of an earlier run are corrupt, so the build restarts.")
            _build_and_commit(plan, transaction)
        dataset = DataFolder(output_directory)
        if io.is_url(output_directory):  # Remote filesystems have no locks, so a concurrent build is detected here.
            if dataset.manifest.fingerprint != plan.fingerprint:
                raise Error(f"Another build wrote to {dataset.name} at the same time.")
            dataset.check_files(list(dataset.manifest.files))
        return dataset


def _build_and_commit(plan: BuildPlan, transaction: OutputTransaction) -> None:
    with (
        transaction.open_directories() as (work_directory, staging_directory),
        open_job(plan, work_directory, staging_directory) as (job, job_plan),
    ):
        manifest = run_stages(job, job_plan)
        check_unchanged(plan.inputs)
        write_manifest(staging_directory, manifest)
    transaction.commit(list(manifest.files), overwrite=plan.options.overwrite)
