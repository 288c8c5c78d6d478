"""Settings from the command line."""

import os
from collections.abc import Mapping
from typing import TypeVar

from pydantic import Field, ValidationError
from pydantic_settings import (
    BaseSettings,
    CliApp,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from colab_mcp.domain.errors import SetupError
from colab_mcp.domain.jsontext import Json
from colab_mcp.settings import Settings

F = TypeVar("F", bound="ServerFlags")

_PREFIX = "colab_mcp_"
_ABOUT = """\
An MCP server, over stdio, for the Colab notebook open in your browser. Not Google's.

commands, each with its own --help:
  run -- COMMAND  run a command of this project on Colab, and bring its results home
  wait [JOB]      come back to a job: its log, its results and its exit code
  status          the pairing, the linked project and the jobs
  logs [JOB]      a job's log; -f follows it
  stop [JOB]      stop a job
  release         give the Colab machine back, so that billing stops
  connect         pair a tab, as `run` does first
  sync            send the project and fetch its results, as `run` does next
  quit            end the pairing and the background process
  doctor          check this install, and print a config for each client

example:
  colab-mcp run --gpu T4 --pull checkpoints/ -- python train.py

With no command it is the server. `colab-mcp --version` prints the version.
Each flag has a variable: COLAB_MCP_ and its name, as in COLAB_MCP_CONNECT_TIMEOUT."""


class ServerFlags(Settings):
    __doc__ = _ABOUT

    model_config = SettingsConfigDict(
        cli_prog_name="colab-mcp",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
        cli_shortcuts={"log": "l", "enable-proxy": "p"},
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """`parse_flags` passes the variables in, since they may be those of another process."""
        return (init_settings,)

    def cli_cmd(self) -> None:
        """`CliApp` calls this once it has parsed. The caller does the work."""


class DoctorFlags(ServerFlags):
    """Checks this install with these settings, and prints a config for each client."""

    model_config = SettingsConfigDict(cli_prog_name="colab-mcp doctor")

    live: bool = Field(False, description="also try a real Colab tab; this uses a machine")
    as_json: bool = Field(False, alias="json", description="print JSON, for a bug report")


def parse_flags(
    flags: type[F], arguments: list[str], environment: Mapping[str, str] = os.environ
) -> F:
    """Raises `SetupError`, with one line, for a bad flag or variable."""
    variables = {name.lower(): value for name, value in environment.items() if value}
    names = (field.alias or name for name, field in flags.model_fields.items())
    values: Json = {
        name: variables[_PREFIX + name] for name in names if _PREFIX + name in variables
    }
    try:
        return CliApp.run(flags, cli_args=arguments, cli_exit_on_error=False, **values)
    except ValidationError as error:
        first = error.errors()[0]
        name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
        flag, variable = name.replace("_", "-"), f"COLAB_MCP_{name.upper()}"
        raise SetupError(f"--{flag} (or {variable}): {problem}") from None
    except SettingsError as error:
        raise SetupError(f"{str(error).removeprefix('error parsing CLI: ')}; see --help") from None
