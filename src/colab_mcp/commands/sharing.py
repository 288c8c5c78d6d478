"""Whether a client's version and settings let it share the background process."""

from pathlib import Path

from colab_mcp.adapters.background.hello import Hello
from colab_mcp.domain.errors import CannotShare, SetupError
from colab_mcp.flags import ServerFlags, parse_flags
from colab_mcp.settings import Settings

# Each client is served by its own value of these. Any other setting belongs to the process.
_OWN = {"wait", "max_output", "browser", "connect_timeout", "log", "linger"}
# The client went by these to find the process.
_SETTLED = {"workspace", "background", "enable_proxy"}
_WAY_OUT = "`colab-mcp quit` ends it, with its pairing."


def settings_of(hello: Hello, build: str, running: Settings) -> Settings:
    """The client's settings. Raises `CannotShare` unless the process agrees with all it gives."""
    if hello.build != build:
        raise CannotShare(
            f"This workspace's background process is version {build}, not {hello.build}. {_WAY_OUT}"
        )
    settings = parse_flags(ServerFlags, hello.flags, hello.environment)
    if not (settings.background and settings.enable_proxy):
        raise SetupError(
            "this needs the background process; with --linger 0 that ends with the job"
        )
    settings.log = settings.log and Path(hello.folder, settings.log)
    given = settings.model_fields_set - _OWN - _SETTLED
    if settings.port == 0:
        given -= {"port"}
    differing = sorted(name for name in given if getattr(settings, name) != getattr(running, name))
    if differing:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in differing)
        raise CannotShare(
            f"This workspace's background process was started with another {flags}. {_WAY_OUT}"
        )
    return settings
