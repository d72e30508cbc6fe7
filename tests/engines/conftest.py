import pytest

pytest.register_assert_rewrite("checks")


def pytest_configure(config):
    config.addinivalue_line("markers", "servers(*names): the servers that a test needs")
