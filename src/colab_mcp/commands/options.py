"""Reading a command line without pydantic, which takes longer to import than `status` to run."""

import argparse
import os
import shlex
from pathlib import Path
from typing import NoReturn

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.local.default_workspace import choose_workspace
from colab_mcp.adapters.local.state_files import jobs_folder
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import SetupError


class Parser(argparse.ArgumentParser):
    """Every command takes --workspace, and gives one line for a mistake."""

    def __init__(
        self, command: str, description: str | None = None, *, with_tab: bool = False
    ) -> None:
        super().__init__(
            f"colab-mcp {command}".strip(),
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            add_help=description is not None,
        )
        self.add_argument(
            "--workspace",
            metavar="DIR",
            default=variable("workspace"),
            help="the project's folder, if not the working folder",
        )
        if with_tab:
            self.add_argument(
                "--tab", metavar="NAME", help="which, if several notebooks are paired"
            )

    def add_job(self, default: str) -> None:
        self.add_argument("job", nargs="?", metavar="JOB", type=_job_id, help=f"default: {default}")

    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}; see `{self.prog} --help`")


def _job_id(text: str) -> str:
    """An empty one is a script's unset variable, and mustn't come to mean some other job."""
    if not text:
        raise argparse.ArgumentTypeError("the id is empty")
    return text


def variable(setting: str) -> str | None:
    """As the settings read it: in any case, and an empty one counts as none."""
    name = f"colab_mcp_{setting}"
    return next((value for key, value in os.environ.items() if key.lower() == name and value), None)


def workspace_of(options: argparse.Namespace) -> Path:
    chosen = options.workspace
    return choose_workspace(Path(os.path.expanduser(chosen)) if chosen else None)


def project_of(options: argparse.Namespace) -> Path:
    """As `workspace_of`, for a command that would send that folder or start its process."""
    workspace = workspace_of(options)
    if not options.workspace and workspace != Path.cwd().resolve():
        raise SetupError("this folder can't be a project: go to one, or name it with --workspace")
    if not workspace.is_dir():
        raise SetupError(f"--workspace: there is no folder {str(workspace)!r}")
    return workspace


def to_type(options: argparse.Namespace, command: str, *words: str) -> str:
    """Another command, for the same workspace and tab as this one."""
    chosen = ["--workspace", str(workspace_of(options))] if options.workspace else []
    chosen += ["--tab", options.tab] if options.tab else []
    return shlex.join(["colab-mcp", command, *chosen, *words])


def workspace_in_use(options: argparse.Namespace) -> Path:
    """As `workspace_of`; but within a repository, the nearest folder with a process or a job."""
    here = workspace_of(options)
    folders = [here, *here.parents]
    top = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
    if options.workspace or top is None:
        return here
    inside = folders[: folders.index(top) + 1]
    used = (f for f in inside if Rendezvous(f).is_published() or jobs_folder(f).exists())
    if (workspace := next(used, here)) != here:
        say(f"This is about {workspace}, since this folder has no jobs of its own.")
        options.workspace = str(workspace)  # So that advice names it too.
    return workspace
