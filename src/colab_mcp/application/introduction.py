"""What a client is told of a tab that another one paired."""

from textwrap import shorten

from colab_mcp.application.runs.job import Job
from colab_mcp.application.tabs import Tab

_RUNS_NAMED = 3
_LONGEST_NAME = 120


def introduction(tab: Tab, other_clients: int) -> str:
    link = tab.pairing.link
    found = [f"An earlier or another client paired this tab{f', on {link.url}' if link else ''}."]
    if project := tab.project.summary:
        ends = f"{project['localPath']} is linked to {project['remotePath']}."
        found.append(shorten(ends, 2 * _LONGEST_NAME))
    runs = [run for run in tab.known_runs() if isinstance(run, Job) or not run.over]
    named = sorted(runs, key=lambda run: (run.over, -run.started))[:_RUNS_NAMED]
    if named:
        listed = ", ".join(f"{run.id} ({run.status})" for run in named)
        found.append(f"Runs: {listed}. get_status has more.")
    if other_clients:
        found.append(f"Other clients that share it now: {other_clients}.")
    return " ".join(found)
