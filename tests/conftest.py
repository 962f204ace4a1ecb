import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import Phase, settings

os.environ["SCIPY_ARRAY_API"] = "1"  # without this, scikit-learn skips one of its estimator checks
matplotlib.use("Agg")
# No shrink phase: on an example that takes seconds to run, it would take an hour.
PHASES = Phase.explicit, Phase.generate
settings.register_profile("quick", max_examples=10, deadline=None, derandomize=True, database=None, phases=PHASES)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"
