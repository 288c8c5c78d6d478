"""Checks that need no Colab."""

import platform
import socket
import tempfile
from contextlib import closing
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from colab_mcp import __version__
from colab_mcp.adapters.local.default_workspace import choose_workspace
from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.adapters.tab.loopback import bind_loopbacks
from colab_mcp.commands.client import Client
from colab_mcp.domain.errors import BridgeError, NoBrowser, SetupError
from colab_mcp.domain.jsontext import Json
from colab_mcp.logs import log_folder
from colab_mcp.settings import Settings


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "fail"]
    detail: str
    fix: str = ""


def check_install(settings: Settings) -> list[Check]:
    workspace = choose_workspace(settings.workspace)
    background, running = _background(workspace)
    return [
        _versions(),
        _loopback("IPv4 loopback", "127.0.0.1", socket.AF_INET),
        _loopback("IPv6 loopback", "::1", socket.AF_INET6),
        _port(settings.port, running.get("port")),
        _browser(settings.browser),
        _logs(settings),
        _workspace(workspace, settings.workspace),
        *([background] if settings.background else []),
    ]


def _workspace(workspace: Path, chosen: Path | None) -> Check:
    if chosen or workspace == Path.cwd().resolve():
        return Check("workspace", "ok", f"from here, {workspace}")
    fix = "Start the client in your project, or name that with --workspace."
    return Check("workspace", "note", f"this folder can't be a project, so it is {workspace}", fix)


def _background(workspace: Path) -> tuple[Check, Json]:
    """The check, and the status of the process if one is running."""
    try:
        client = Client.if_running(workspace, "look", None)
        if client is None:
            return Check("background", "ok", "no process is running for this workspace"), {}
        with closing(client):
            status = client.call("get_status", {})
    except BridgeError as error:
        fix = "Until it can be reached, each client is served by a process of its own."
        return Check("background", "note", str(error), fix), {}
    return Check("background", "ok", "a process is running: see `colab-mcp status`"), status


def _versions() -> Check:
    found = [f"colab-mcp {__version__}", f"Python {platform.python_version()}", platform.system()]
    wrong = []
    for need in map(Requirement, metadata.requires("colab-mcp") or ()):
        if need.marker and not need.marker.evaluate():
            continue
        version = next((d.version for d in metadata.distributions(name=need.name)), None)
        found.append(f"{need.name} {version or 'missing'}")
        if not version or not need.specifier.contains(version, prereleases=True):
            wrong.append(str(need))
    fix = f"Reinstall colab-mcp, which needs {', '.join(wrong)}." if wrong else ""
    return Check("versions", "fail" if wrong else "ok", ", ".join(found), fix)


def _loopback(name: str, host: str, family: socket.AddressFamily) -> Check:
    listening = False
    try:
        with socket.create_server((host, 0), family=family) as listener:
            listening = True
            socket.create_connection(listener.getsockname()[:2], timeout=2).close()
    except OSError as error:
        if family == socket.AF_INET6 and not listening:
            return Check(name, "note", "this machine has none, and IPv4 is enough")
        fix = f"Bring the loopback interface up, and let the firewall pass connections to {host}."
        return Check(name, "fail", f"{host} doesn't work: {error}", fix)
    return Check(name, "ok", f"{host} accepts connections")


def _port(port: int, ours: int | None) -> Check:
    if port == ours:
        return Check("port", "ok", f"{port} is held by this workspace's background process")
    try:
        for listener in bind_loopbacks(port):
            listener.close()
    except SetupError as error:
        fix = "End the program that holds it, which may be a running colab-mcp, or use another."
        return Check("port", "fail", str(error), fix)
    return Check("port", "ok", f"{port} is free" if port else "a free one is chosen at each start")


def _browser(chosen: str | None) -> Check:
    desktop = Desktop.here()
    is_chosen = bool(chosen or desktop.environment.get("BROWSER"))
    try:
        command, environment = desktop.opener(chosen)
        if "BROWSER" in environment:  # `opener` sets it only for want of a display.
            raise NoBrowser("this machine seems to have no display")
    except NoBrowser as error:
        if is_chosen:
            return Check("browser", "fail", str(error), "Correct --browser, or BROWSER.")
        fix = "Set --browser; or pair by hand, with the link that the connect tool returns."
        return Check("browser", "note", f"none can be opened: {error}", fix)
    if command[:2] == ["/usr/bin/open", "-a"]:
        return Check("browser", "ok", command[2])
    return Check("browser", "ok", command[0] if command else "the system's default")


def _logs(settings: Settings) -> Check:
    folder = log_folder(settings.log)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        detail = f"can't write in {folder}: {error.strerror}"
        return Check("log folder", "fail", detail, "Give another folder with --log.")
    return Check("log folder", "ok", str(folder))
