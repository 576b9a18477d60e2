import pickle
import secrets

import pytest

from tfpipe.builder.runtime import beam


@pytest.fixture
def serialized_tasks(monkeypatch):
    """Makes --runner=beam run each task from a copy that was serialized as Beam does it."""
    import cloudpickle

    def run_pipeline(job, title, task, calls):
        for call in calls:
            beam._run_task_on_worker(
                pickle.loads(pickle.dumps(call)), pickle.loads(cloudpickle.dumps(job)), task, secrets.token_hex()
            )

    monkeypatch.setattr(beam, "_run_pipeline", run_pipeline)
