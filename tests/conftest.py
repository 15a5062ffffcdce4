import gc
import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from servers import postgres_server, redis_server  # noqa: E402
from support import Project  # noqa: E402

collect_ignore = ["samples"]  # stored files, which tests open
os.environ.pop("OTEL_SDK_DISABLED", None)  # some tests read real spans from memory

# Seeded, and with no deadline, so that a property test does the same on every machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs make a million objects that last, and every full collection would walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    """Shared, so a test takes a `new_database()`. One that restarts a server starts its own."""
    with postgres_server() as server:
        yield server


@pytest.fixture
def redis_url():
    with redis_server() as url:
        yield url


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_fails_under_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_fails_under_ci((yield))


def skip_fails_under_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped under CI: {report.longrepr}"
    return report
