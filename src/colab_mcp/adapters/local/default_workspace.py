"""Which folder is the workspace when the user names none."""

import os
from pathlib import Path

_WINDOWS_VARIABLES = ("SYSTEMROOT", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMDATA")
# Containers keep projects in /usr/src and /opt, so those aren't listed.
_SYSTEM_FOLDERS = (
    *("/bin", "/etc", "/snap", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/share"),
    *("/Applications", "/Library", "/System/Applications", "/System/Library"),
)
_IN_HOME = ("AppData", "Applications", "Library/Application Support")
# Most desktop clients are built on Electron, which leaves one of these wherever it is installed.
_ELECTRON_SIGNS = ("resources/app.asar", "resources/app/product.json")


def choose_workspace(chosen: Path | None) -> Path:
    """The working folder, unless the client started us in one that can't be a project."""
    if chosen:
        return chosen.resolve()
    here, home = Path.cwd().resolve(), Path.home().resolve()
    is_too_wide = here == here.parent or home.is_relative_to(here)
    return home / "colab-mcp" if is_too_wide or _holds_programs(here, home) else here


def _holds_programs(folder: Path, home: Path) -> bool:
    if any(os.path.exists(folder / sign) for sign in _ELECTRON_SIGNS):
        return True
    if folder.is_relative_to(home / "AppData/Local/Temp"):
        return False
    places = [
        *(Path(os.environ[name]) for name in _WINDOWS_VARIABLES if os.environ.get(name)),
        *map(Path, _SYSTEM_FOLDERS),
        *(home / name for name in _IN_HOME),
    ]
    return any(place.is_absolute() and folder.is_relative_to(place.resolve()) for place in places)
