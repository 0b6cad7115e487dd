import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from actioncodec2 import ActionCodec2Error
from actioncodec2.kernels import load_native

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("ACTIONCODEC2_TEST_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def native():
    """Skips where no compiler is installed, except in CI, where that is a failure."""
    try:
        return load_native("native")
    except ActionCodec2Error as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=["native", "numpy"])
def backend(request):
    if request.param == "native":
        request.getfixturevalue("native")
    return request.param


@pytest.fixture(scope="session")
def test_data():
    """The folder of public corpora and dataset samples, which the repository does not hold."""
    folder = os.environ.get("ACTIONCODEC2_TEST_DATA")
    if not folder:
        pytest.skip("ACTIONCODEC2_TEST_DATA is not set")
    return Path(folder)
