"""Each way in which Colab may behave. docs/colab.md has what is known of each."""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path

# Captured from the live page; docs/colab.md credits the source.
TOOLS = json.loads(Path(__file__).with_name("tools.json").read_text())


@dataclass
class Switches:
    """One for each quirk and each unknown of the real page."""

    # How results and errors are written.
    errors_as: str = "isError"  # or "jsonrpc"
    result_as: str = "both"  # or "text", "structured"
    text_as_lists: bool = True
    bare_outputs: bool = False  # No metadata or execution_count in outputs.
    renames: dict = field(default_factory=dict)  # Of keys in results, such as {"source": "code"}.
    extra_fields: bool = False  # True: results, cells and outputs each have one more key.
    # Unknown: edges of the notebook.
    missing_cell: str = "error"  # or "ignore"
    past_the_end: str = "error"  # or "clamp"; also for get_cells' start
    run_text_cell: str = "error"  # or "empty"
    delete_last_cell: str = "allow"  # or "error", "ignore", "replace"
    delete_running_cell: str = "reply"  # or "silence"
    update_clears_outputs: bool = False
    rerun_clears_count: bool = True
    # Running.
    when_busy: str = "block"  # or "empty", "empty_then_run", "old_outputs"
    is_unresponsive: bool = False  # True: nothing runs, and a run gives the cell's old outputs.
    awaits_run_anyway: bool = False  # True: nothing runs until `Notebook.click_run_anyway`.
    before_run_anyway: str = "empty"  # or "empty_then_run", "block"
    live_outputs: bool = True  # False: get_cells is stale until the cell ends.
    counts: bool = True
    sends_cell_id: bool = True  # In each run's metadata, to Colab's kernel.
    applies_display_updates: bool = True  # False: a display keeps its first state.
    # Unknown: which runs are answered.
    when_kernel_dies: str = "reply"  # or "silence"
    count_when_killed: bool = False  # True: the cell shows the count that it started with.
    answers_runs: bool = True  # False: the cell runs and ends, and no reply comes.
    answers_cancelled: bool = False
    # Unknown: size limits.
    largest_source: int | None = None
    oversize_source: str = "error"  # or "cut", "drop"
    largest_output: int | None = None
    oversize_output: str = "cut"  # or "rate_limit", "drop"
    most_lines: int | None = None  # Of each stream, in replies and in get_cells.
    truncation_notice: bool = False  # True: a first line says that lines were dropped.
    # The tab.
    latency: float = 0.0
    jitter: float = 0.0
    shuffles_calls: bool = False  # True: calls sent together are served in a random order.
    bytes_per_second: float | None = None  # Of the link from the tab.
    socket_survives_machine: bool = True  # False: it drops when the machine goes, for any reason.
    pairs_on_reload: bool = False  # True: `Tab.reload` dials again, with the token that it kept.
    answers_initialize: bool = True
    tools: list = field(default_factory=lambda: copy.deepcopy(TOOLS))


@dataclass
class MachineSwitches:
    """One for each quirk and each unknown of Colab's machines."""

    # When the machine goes after `unassign()`: as that cell ends, "at_once", or "later", which is
    # `release_delay` after the call, whether the cell has ended or not. With "never" it raises.
    releases: str = "after_cell"
    release_delay: float = 0.2
    start_seconds: float = 0.0  # How long the first cell waits for a new machine.
    comes_with: tuple = ()  # Of a new machine: "files", "drive", "an earlier kernel".
    gives: str = "asked"  # The notebook's accelerator; or the next "lesser" GPU, or "none".
    # A machine is taken back after so long with no cell running, with no tab open, or in all.
    idle_seconds: float | None = None
    no_tab_seconds: float | None = None
    most_seconds: float | None = None
    background_execution: bool = False  # True: a running cell counts as an open tab.
