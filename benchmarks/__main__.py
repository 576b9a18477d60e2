"""Runs groups of benchmarks, and fails if a result is much slower than the saved one."""

import argparse
import functools
import importlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import corpora, harness, results

# A group is a module in this package that defines `run(get_corpus, scratch_dir)`.
GROUPS = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(" in path.read_text("utf-8")
)
OPT_IN_GROUPS = {"scale"}
SLOW_GROUPS = {"formats", "training", "vector_training"}
PACKAGES = ["tfpipe", "tensorflow", "numba", "polars", "gensim", "tokie", "tokenizers", "sentencepiece"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; scale (2 GB) runs only if named")
    parser.add_argument("--quick", action="store_true", help="small samples and fewer repeats, to find regressions")
    exclusive_options = parser.add_mutually_exclusive_group()
    exclusive_options.add_argument(
        "--save", action="store_true", help="replace these groups' results in benchmarks/results"
    )
    exclusive_options.add_argument(
        "--corpus", type=Path, help="a file with one document per line, to use for every language"
    )
    arguments = parser.parse_args()
    for unknown in set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown}; choose from {', '.join(GROUPS)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"  # Hugging Face's client overflows on an effectively infinite timeout.

    if len(arguments.groups) == 1:
        run_group(arguments.groups[0], arguments)
        return
    excluded = OPT_IN_GROUPS | SLOW_GROUPS if arguments.quick else OPT_IN_GROUPS
    groups = arguments.groups or [group for group in GROUPS if group not in excluded]
    flags = [argument for argument in sys.argv[1:] if argument not in groups]
    # Each group runs in a separate process, so that none inherits another's memory and threads.
    if failed := [group for group in groups if subprocess.call([sys.executable, "-m", "benchmarks", group, *flags])]:
        sys.exit(f"Slower than saved, or failed: {', '.join(failed)}.")


def run_group(group, arguments):
    """Runs one group in this process, then saves its results or exits if any is slower than the saved one."""
    path = results.QUICK_RESULTS_PATH if arguments.quick else results.FULL_RESULTS_PATH
    session = harness.session
    session.is_quick = arguments.quick
    session.saved_results = [] if arguments.corpus else results.load_results(group, path)
    print(f"\n## {group}\n\n{results.format_table_header([*results.COLUMNS, 'Change from saved'])}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as samples:

        @functools.cache
        def get_corpus(language):
            full_corpus = arguments.corpus or corpora.get_corpus_path(language)
            return corpora.write_sample(full_corpus, Path(samples)) if arguments.quick else full_corpus

        importlib.import_module(f"benchmarks.{group}").run(get_corpus, Path(scratch))
    if arguments.save:
        results.save_results(group, session.results, describe_machine(), path)
    elif slower := [result.work for result in session.results if result.is_slower_than(session.saved_results)]:
        sys.exit("\n  ".join(["Slower than saved:", *dict.fromkeys(slower)]))


def describe_machine():
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    hardware = f"{harness.CORE_COUNT} cores of {processor}"
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}; {versions}."


if __name__ == "__main__":
    main()
