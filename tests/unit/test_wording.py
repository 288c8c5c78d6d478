"""Advice for an agent, as a person at a terminal reads it."""

import pytest

from colab_mcp.commands.wording import for_a_person


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("Call wait_for_run or stop_run first.", "Run `colab-mcp wait` or `colab-mcp stop` first."),
        (
            "If the user has connected a runtime by hand, call get_runtime_info first.",
            "If you have connected a runtime by hand, end it there.",
        ),
        (
            "To re-pair, call open_colab_browser_connection with openBrowser=false.",
            "To re-pair, run `colab-mcp connect` with --no-open-browser.",
        ),
        ("Ask the user to look. Only the user can; call again.", "Look. Only you can; try again."),
        (
            "Fetch them with download_files, or call restart_kernel.",
            "Fetch them with an agent's download_files, or have an agent call restart_kernel.",
        ),
        ("It ended. Its output was already returned; read_cell has all of it.", "It ended."),
    ],
)
def test_it_names_commands_and_speaks_to_its_reader(advice, shown):
    assert for_a_person(advice) == shown


def test_a_file_that_is_named_like_a_tool_keeps_its_name():
    advice = "Not pulled: start_job.py, tools/stop_run, my_get_status and 'sync_project'."
    assert for_a_person(advice) == advice
