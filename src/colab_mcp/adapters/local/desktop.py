"""Which command opens a link on this system, and in what environment."""

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from colab_mcp.domain.errors import NoBrowser

_POWERSHELL_IN_WSL = "mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"
_MAC_BROWSERS = ("Google Chrome", "Microsoft Edge", "Brave Browser", "Chromium", "Firefox")
_MAC_HANDLERS = "Library/Preferences/com.apple.LaunchServices/com.apple.launchservices.secure.plist"


@dataclass(frozen=True)
class Desktop:
    """The system as this process finds it. Tests describe other systems with the fields."""

    system: str
    release: str
    environment: Mapping[str, str]
    root: Path = Path("/")
    process: str = "self"
    """The one whose ancestors show an SSH session. A background process has none of its own."""

    @classmethod
    def here(cls) -> "Desktop":
        return cls(sys.platform, platform.release(), dict(os.environ))

    def opener(self, chosen: str | None) -> tuple[list[str], dict[str, str]]:
        """A command with `%s` for the link, or none for `webbrowser`'s own; and its environment."""
        over_ssh, environment = self._is_over_ssh(), self.with_session()
        # With TERM set, `webbrowser` would fall back on a text browser.
        environment.pop("TERM", None)
        chosen = chosen or environment.get("BROWSER")
        # BROWSER is dealt with here. Left in, xdg-open could also hand the link back to it.
        environment.pop("BROWSER", None)
        if chosen:
            return self._chosen(chosen), environment
        has_display = bool(environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY"))
        if over_ssh and not (has_display and self.system == "linux"):
            raise NoBrowser("this is an SSH session")
        if self.system == "darwin":
            return self._other_than_safari(), environment
        if self.system != "linux":
            return [], environment
        powershell = self._which("powershell.exe") or self._which(self.root / _POWERSHELL_IN_WSL)
        if "microsoft" in self.release.lower() and powershell:
            # cmd.exe would cut the link at `&`. It is percent-encoded, so it holds no quote.
            return [powershell, "-NoProfile", "-Command", "Start-Process '%s'"], environment
        if xdg_open := self._which("xdg-open"):
            # `webbrowser` wouldn't wait for its exit code. With no display, xdg-open would try
            # text browsers, unless BROWSER names something else.
            return [xdg_open, "%s"], environment | ({} if has_display else {"BROWSER": "false"})
        if not has_display:
            raise NoBrowser("this machine has no display")
        return [], environment

    def with_session(self) -> dict[str, str]:
        """The environment, with what a program needs to reach the user's desktop."""
        return {**({} if self._is_over_ssh() else self._session()), **self.environment}

    def _is_over_ssh(self) -> bool:
        return "SSH_CONNECTION" in self.environment or self._descends_from_sshd()

    def _chosen(self, command: str) -> list[str]:
        """A path, a command line, or by convention a list, of which the first installed is used."""
        windows = self.system == "win32"
        for candidate in (command, *command.split(";" if windows else ":")):
            try:
                words = [candidate] if self._which(candidate) else _split(candidate, windows)
            except ValueError:
                continue
            if words and (program := self._which(os.path.expanduser(words[0]))):
                has_slot = any("%s" in word for word in words)
                return [program, *words[1:], *([] if has_slot else ["%s"])]
        raise NoBrowser(f"the browser command {command!r} was not found")

    def _other_than_safari(self) -> list[str]:
        """Safari doesn't let Colab's page dial localhost, and shows no error."""
        home = Path(self.environment.get("HOME") or Path.home())
        if not _mac_default_browser(home).lower().startswith("com.apple.safari"):
            return []
        for name in _MAC_BROWSERS:
            for folder in (self.root, home):
                if os.path.isdir(app := folder / "Applications" / f"{name}.app"):
                    return ["/usr/bin/open", "-a", str(app), "%s"]
        raise NoBrowser(
            "the default browser is Safari, in which Colab can't connect, and no other was found "
            "(install Chrome or Edge, and open the link there)"
        )

    def _which(self, program: str | Path) -> str | None:
        return shutil.which(str(program), path=self.environment.get("PATH", os.defpath))

    def _session(self) -> dict[str, str]:
        """The user's graphical session, found by its sockets: Codex clears the environment."""
        if self.system != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(self.environment):
            return {}
        found = {}
        runtime = self.root / f"run/user/{os.getuid()}"
        if os.path.isdir(runtime):
            found["XDG_RUNTIME_DIR"] = str(runtime)
        for bus in runtime.glob("bus"):
            found["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={bus}"
        for display in sorted(runtime.glob("wayland-[0-9]"))[:1]:
            found["WAYLAND_DISPLAY"] = display.name
        for pattern in ("gdm/Xauthority", ".mutter-Xwaylandauth.*", "xauth_*"):
            for file in runtime.glob(pattern):
                found["XAUTHORITY"] = str(file)
        # The user's own X server outranks root's. Another user's must never get the token.
        for owner in (0, os.getuid()):
            for display in sorted(self.root.glob("tmp/.X11-unix/X[0-9]*"), reverse=True):
                if display.lstat().st_uid == owner:
                    found["DISPLAY"] = f":{display.name[1:]}"
        return found

    def _descends_from_sshd(self) -> bool:
        process = self.process
        try:
            while process not in ("0", "1"):
                stat = (self.root / "proc" / process / "stat").read_text(errors="replace")
                name, _, rest = stat.partition("(")[2].rpartition(")")
                if name.startswith("sshd"):
                    return True
                process = rest.split()[1]
        except OSError:  # Only Linux has /proc.
            pass
        return False


def _mac_default_browser(home: Path) -> str:
    """Its bundle id. macOS records one only once the user has chosen a browser."""
    import plistlib

    try:
        handlers = plistlib.loads((home / _MAC_HANDLERS).read_bytes()).get("LSHandlers", [])
    except (OSError, ValueError):
        handlers = []
    chosen = {entry.get("LSHandlerURLScheme"): entry.get("LSHandlerRoleAll") for entry in handlers}
    return str(chosen.get("https") or chosen.get("http") or "com.apple.safari")


def _split(command: str, windows: bool) -> list[str]:
    words = shlex.split(command, posix=not windows)
    return [word.strip('"') for word in words] if windows else words
