"""The plugin behind `scripts/test --quick`: a test is left out once it asks for a service or a process.

So no list or marker has to be kept right. The full run never loads it, and there a missing service fails.
"""

import subprocess

import pytest

_REASON = "it needs a service or a process"


def _leave_out(*_, **__):
    pytest.skip(_REASON)


@pytest.fixture(scope="session", autouse=True)
def _no_services_or_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.services.address_in", _leave_out)
        patch.setattr(subprocess.Popen, "_execute_child", _leave_out)
        patch.setattr("playwright.sync_api.PlaywrightContextManager.__enter__", _leave_out)
        yield


def pytest_report_teststatus(report):
    if report.skipped and _REASON in str(report.longrepr):
        return "left out", "", "LEFT OUT"
