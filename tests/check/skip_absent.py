"""A pytest plugin for `make check`, which skips a test that lacks an optional package."""

import re

import pytest

ABSENT = re.compile(
    r"No module named '(jsonschema|llguidance|ml_dtypes|tokenizers)'"
    r"|constraints need the grammar engine, (llguidance), which is not installed"
)


def skip_if_absent(report, error):
    absent = report.failed and ABSENT.search(error)
    if absent:
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 1, f"needs the Python package {absent[absent.lastindex]}")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    report = (yield).get_result()
    skip_if_absent(report, report.longreprtext)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call):
    report = (yield).get_result()
    skip_if_absent(report, f"{call.excinfo and call.excinfo.value}\n{report.capstderr}")
