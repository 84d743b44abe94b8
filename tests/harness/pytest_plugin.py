"""Makes pytest report as the C suites do. Under WEFT_TEST_NO_SKIPS, only a test marked `gpu` may skip itself."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and so may skip itself in CI")


def refuse_skip(report):
    if report.skipped and os.environ.get("WEFT_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}, but WEFT_TEST_NO_SKIPS is set"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.get_closest_marker("gpu"):
        refuse_skip(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    refuse_skip((yield).get_result())


def pytest_terminal_summary(terminalreporter):
    for outcome, label in [("passed", "PASS"), ("failed", "FAIL"), ("error", "FAIL"), ("skipped", "SKIP")]:
        for report in terminalreporter.stats.get(outcome, []):
            reason = f": {report.longrepr[2]}" if report.skipped else ""
            terminalreporter.write_line(f"[{label}] {report.nodeid}{reason}")


def pytest_sessionfinish(session):
    """A file that skips itself whole leaves nothing to run, which is no failure."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and skipped:
        session.exitstatus = pytest.ExitCode.OK
