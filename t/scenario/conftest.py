"""The fixtures that every scenario can ask for."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab, Nginx  # noqa: E402
from harness.util import allow_many_files  # noqa: E402


def pytest_configure():
    allow_many_files()


@pytest.fixture(scope="module", params=["memory", "redis"])
def store(request):
    """Runs the test once on each store; pass it on as lab.nginx(store=store)."""
    return request.param


@pytest.fixture
def lab(tmp_path):
    """Starts servers that last for one test."""
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    """Starts servers that the tests of one file share."""
    with Lab(tmp_path_factory.mktemp("module")) as lab:
        yield lab


@pytest.fixture(autouse=True)
def no_alerts():
    """Blames an alert in a shared nginx on the test that caused it."""
    yield
    for nginx in list(Nginx.running):
        nginx.check_log()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for nginx in Nginx.running:
            report.sections.append((str(nginx.log_path), nginx.log()[-4000:]))
    return report
