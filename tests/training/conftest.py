from tests.pipeline.conftest import data as data
