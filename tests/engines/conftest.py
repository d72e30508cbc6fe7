import pytest

pytest.register_assert_rewrite("checks")


def pytest_configure(config):
    config.addinivalue_line("markers", "servers(*names): the servers that a test needs")
    # The openai package marks the completions endpoint so, but the servers all have it.
    config.addinivalue_line("filterwarnings", "ignore:deprecated:DeprecationWarning")
