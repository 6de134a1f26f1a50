import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    if "BITKILN_DATA" in os.environ:
        monkeypatch.setenv("BITKILN_DATA", os.path.realpath(os.environ["BITKILN_DATA"]))
    monkeypatch.chdir(tmp_path)
