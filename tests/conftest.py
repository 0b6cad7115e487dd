import os
import re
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


def fail_if_a_package_is_missing(report):
    """Where ACTIONCODEC2_TEST_MAY_LACK is set, as CI does, only the packages in it may be missing.

    It holds their names, parted by spaces, and may be empty.
    """
    allowed = os.environ.get("ACTIONCODEC2_TEST_MAY_LACK")
    if allowed is not None and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        missing = re.match(r"Skipped: (?:could not import '|needs )([\w-]+)", reason)
        if missing and missing[1] not in allowed.split():
            report.outcome, report.longrepr = "failed", f"This run must not skip it. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_a_package_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_a_package_is_missing((yield))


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
