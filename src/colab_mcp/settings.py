"""Settings, from flags or from `COLAB_MCP_` variables."""

import os
from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.links import parse_link
from colab_mcp.domain.pairing import UI_CONNECTION_TIMEOUT

LEAST_OUTPUT = 1000
# A result holds its text twice, once escaped, and must stay under 1 MB.
MOST_OUTPUT = 300_000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="COLAB_MCP_", env_ignore_empty=True, allow_inf_nan=False
    )

    log: Path | None = Field(None, description="folder for logs, if not the user's log folder")
    enable_proxy: bool = Field(True, description="off: no listener and no tools")
    port: int = Field(0, ge=0, le=65535, description="port to listen on; 0 is any free one")
    connect_timeout: float = Field(
        UI_CONNECTION_TIMEOUT, gt=0, description="seconds to wait for the user to click Connect"
    )
    wait: float = Field(25.0, ge=0, description="seconds before a run returns as running")
    keep_awake: bool = Field(True, description="keep this computer from sleeping during a job")
    notify: str | None = Field(
        None, description="shell command to run when a job ends, with the job as JSON on stdin"
    )
    max_output: int = Field(
        10_000, ge=LEAST_OUTPUT, le=MOST_OUTPUT, description="bytes of text in a result"
    )
    notebook: str | None = Field(None, description="link to the notebook to open, if not scratch")
    account: str | None = Field(None, description="Google account: its number or e-mail address")
    browser: str | None = Field(
        None, description="command that opens a link, if not BROWSER or the system's"
    )
    workspace: Path | None = Field(
        None, description="the only folder that tools touch, if not the working folder"
    )
    background: bool = Field(True, description="off: one process that ends with its client")
    linger: float = Field(
        1800.0, ge=0, description="seconds that a pairing is kept with no client and no work"
    )

    @field_validator("notebook")
    @classmethod
    def _is_a_notebook(cls, link: str | None) -> str | None:
        try:
            return parse_link(link).full_url() if link else None
        except BridgeError as error:
            raise ValueError(str(error)) from None

    @field_validator("workspace", "log")
    @classmethod
    def _is_not_a_file(cls, folder: Path | None) -> Path | None:
        folder = folder and Path(os.path.expanduser(folder))
        if folder and os.path.isfile(folder):
            raise ValueError(f"{str(folder)!r} is a file, not a folder")
        return folder
