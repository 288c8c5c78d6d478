"""Settings from the command line."""

from typing import TypeVar

from pydantic import Field, ValidationError
from pydantic_settings import CliApp, SettingsConfigDict, SettingsError

from colab_mcp.domain.errors import SetupError
from colab_mcp.settings import Settings

F = TypeVar("F", bound="ServerFlags")


class ServerFlags(Settings):
    __doc__ = (
        "An MCP server, over stdio, for the Colab notebook open in your browser. Not Google's.\n\n"
        "Each flag has a variable: COLAB_MCP_ and its name, as in COLAB_MCP_CONNECT_TIMEOUT.\n"
        "`colab-mcp --version` prints the version, and `colab-mcp doctor` checks this install."
    )

    model_config = SettingsConfigDict(
        cli_prog_name="colab-mcp",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
        cli_shortcuts={"log": "l", "enable-proxy": "p"},
    )

    def cli_cmd(self) -> None:
        """`CliApp` calls this once it has parsed. The caller does the work."""


class DoctorFlags(ServerFlags):
    """Checks this install with these settings, and prints a config for each client."""

    model_config = SettingsConfigDict(cli_prog_name="colab-mcp doctor", env_prefix_target="all")

    live: bool = Field(False, description="also try a real Colab tab; this starts a runtime")
    as_json: bool = Field(False, alias="json", description="print JSON, for a bug report")


def parse_flags(flags: type[F], arguments: list[str]) -> F:
    """Raises `SetupError`, with one line, for a bad flag or variable."""
    try:
        return CliApp.run(flags, cli_args=arguments, cli_exit_on_error=False)
    except ValidationError as error:
        first = error.errors()[0]
        name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
        flag, variable = name.replace("_", "-"), f"COLAB_MCP_{name.upper()}"
        raise SetupError(f"--{flag} (or {variable}): {problem}") from None
    except SettingsError as error:
        raise SetupError(f"{str(error).removeprefix('error parsing CLI: ')}; see --help") from None
