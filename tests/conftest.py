import itertools
import os
import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tfpipe
from tests.support import write_lines

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if (
    "PYTEST_XDIST_WORKER" in os.environ
):  # The other workers use the other cores, where OpenMP's threads would only spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# For the reference tokenizers: Hugging Face's client overflows on an effectively infinite timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"
settings.register_profile(
    "usual", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("quick", settings.get_profile("usual"), max_examples=8)
settings.load_profile("usual")

REAL_DATA = os.environ.get("TFPIPE_TEST_DATA")
SLOW_FIXTURES = {"real_data", "hub", "s3_server", "sftp", "http_server"}
# Tracing a TensorFlow pipeline takes about a second, so of the tests that do, `make quick` keeps only these few.
SLOW_PATHS = ("tests/pipeline/", "tests/training/", "tests/graph/", "tests/targets/", "tests/test_metrics.py")
QUICK_NAMES = {
    "test_input_fn_matches_released_batches",
    "test_released_encoder_layer_loads",
    "test_text_has_separate_source_and_target_lengths",
    "test_pack_keeps_prompt_with_response",
    "test_tags_of_subword_pieces",
}


def pytest_report_header():
    return f"real corpora: {REAL_DATA or 'TFPIPE_TEST_DATA is not set, so the tests that read them are deselected'}"


@pytest.hookimpl(tryfirst=True)  # Runs before -m filters by marker.
def pytest_collection_modifyitems(config, items):
    for item in items:
        traces_pipeline = item.nodeid.startswith(SLOW_PATHS) and item.originalname not in QUICK_NAMES
        if traces_pipeline or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    if not REAL_DATA:
        config.hook.pytest_deselected(items=[item for item in items if "real_data" in item.fixturenames])
        items[:] = [item for item in items if "real_data" not in item.fixturenames]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, fails a test that is skipped because data, a model or a package is missing."""
    report = yield
    is_expected = item.get_closest_marker("skipif") or hasattr(report, "wasxfail")
    if report.skipped and os.environ.get("CI") and not is_expected:
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def seed_initializers():
    """Seeds Python's random generator, from which Keras seeds its initializers."""
    random.seed(0)


@pytest.fixture(scope="session")
def real_data():
    assert os.path.isdir(REAL_DATA), f"TFPIPE_TEST_DATA is not a directory: {REAL_DATA}"
    return Path(REAL_DATA)


@pytest.fixture(scope="session")
def hub():
    """Returns a function that downloads a file of a public model, and skips the test if the download fails."""
    from huggingface_hub import hf_hub_download

    def download(repository, name):
        try:
            return hf_hub_download(repository, name)
        except OSError as error:
            pytest.skip(f"cannot download {repository}: {error}")

    return download


def _are_strings(items):
    return all(isinstance(item, str) for item in items)


@pytest.fixture
def build(tmp_path):
    """Returns a function that builds a dataset in a new directory. `text`, `keywords` and `target` may be lists."""
    counter = itertools.count()

    def build_dataset(text, **options):
        build_index = next(counter)
        options["text"] = text
        for name, value in options.items():
            if name.endswith(("text", "keywords", "target")) and isinstance(value, list) and _are_strings(value):
                options[name] = write_lines(tmp_path / f"{name}{build_index}.txt", value)
        return tfpipe.build(**{"output_dir": tmp_path / f"out{build_index}"} | options)

    return build_dataset


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Lowers the size thresholds, so that a few kilobytes exercise the code paths of a large corpus."""
    monkeypatch.setattr("tfpipe.readers.reader.MIN_SPLIT_BYTES", 300)
    monkeypatch.setattr("tfpipe.readers.reader.MAX_SPLIT_BYTES", 2000)
    monkeypatch.setattr("tfpipe.io.lines._BLOCK_BYTES", 257)
    monkeypatch.setattr("tfpipe.builder.stages.counting._WORDS_BETWEEN_TRIMS", 10)
    monkeypatch.setattr("tfpipe.text.words.sorting._MAX_PYTHON_SORT_SIZE", 3)
    monkeypatch.setattr("tfpipe.builder.runtime.shuffle.FAN_OUT", 3)
