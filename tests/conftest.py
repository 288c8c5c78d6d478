"""How the suite is spread over workers. The fixtures are in `fixtures.py`."""

import gc
import os
import signal
import zlib

import pytest


def pytest_addoption(parser):
    help_text = "give integration tests the real command, where they don't look inside the bridge"
    parser.addoption("--through-stdio", action="store_true", help=help_text)


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers(config):
    """Tests mostly wait, so more workers than cores pay. For one file, none do.

    Through the command, each test also starts two processes.
    """
    is_one_file = len(config.args) == 1 and ".py" in config.args[0]
    per_core = 1.5 if config.option.through_stdio else 2
    return 0 if is_one_file else min(round(per_core * os.cpu_count()), 12)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Only a process that runs tests imports the bridge. Imports make no garbage to look for."""
    gc.disable()
    if not session.config.pluginmanager.has_plugin("dsession"):
        session.config.pluginmanager.import_plugin("tests.fixtures")
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Mix tests that wait with tests that compute, the same way each time."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
