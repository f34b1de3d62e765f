import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run in several processes, whose BLAS threads would only fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

OWN_DATA = Path(__file__).parents[1] / "studies" / "data"
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def published():
    """Return a function from a public data set's name to its CSV path and published answers.

    A test that asks for one that the project does not hold needs ../shared/data, or is skipped.
    """

    def load(name):
        folder = OWN_DATA if (OWN_DATA / f"{name}.json").exists() else SHARED_DATA
        if not folder.is_dir():
            if os.environ.get("CI") == "true":
                pytest.fail(f"the public data sets are missing from {SHARED_DATA}")
            pytest.skip("the public data sets (../shared/data) are not beside this checkout")
        return folder / f"{name}.csv", json.loads((folder / f"{name}.json").read_text("utf-8"))

    return load
