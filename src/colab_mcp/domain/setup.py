"""What a project asks of each machine: a set-up command, and environment variables."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence

from colab_mcp.domain.errors import BridgeError
from colab_mcp.remote.secrecy import has_secret_form, names_a_secret

_DEPENDENCY_FILE = re.compile(
    r"(.*/)?(([^/]*(requirements|constraints)[^/]*|requirements/[^/]*)\.(txt|in)"
    r"|pyproject\.toml|setup\.(py|cfg)|environment\.ya?ml|(uv|poetry|pdm|pixi)\.lock"
    r"|Pipfile(\.lock)?|pixi\.toml)"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=([^\0]*)")
# Whatever its name, a switch, a count or a path is no key: `PIN_MEMORY=1`, `HF_TOKEN_PATH=/a`.
_HARMLESS = re.compile(r"|\d{1,3}|true|false|yes|no|on|off|\.{0,2}/[\w./-]*", re.IGNORECASE)


def variables(env: Sequence[str]) -> dict[str, str]:
    """An error never repeats a value, which may be a key."""
    found = {}
    for place, line in enumerate(env, 1):
        if not (assignment := _ASSIGNMENT.fullmatch(line)):
            raise BridgeError(f"Entry {place} of env is not NAME=value, as in `SEED=1`.")
        name, value = assignment.groups()
        if not _HARMLESS.fullmatch(value) and (names_a_secret(name) or has_secret_form(value)):
            raise BridgeError(
                f"{name} looks like a key, and env is stored and sent as plain text. Ask the user "
                f"to add it to Colab's Secrets, and pass secrets=[{json.dumps(name)}] to start_job."
            )
        if re.search(rf"\$\{{?{name}\b", value):
            raise BridgeError(
                f"env takes values as written, so ${name} in {name} would not be expanded. Give "
                "the whole value, or extend it in the job's command."
            )
        found[name] = value
    return found


def setup_version(command: str, files: Mapping[str, str]) -> str:
    """It changes when set-up must run again: with the command, a dependency file or its script."""
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", command)}
    inputs = {n: v for n, v in files.items() if n in words or _DEPENDENCY_FILE.fullmatch(n)}
    return hashlib.sha256(json.dumps([command, sorted(inputs.items())]).encode()).hexdigest()


def suggestion(files: Collection[str]) -> str | None:
    """For a project with no set-up, if it has dependency files."""
    found = sorted(filter(_DEPENDENCY_FILE.fullmatch, files), key=lambda n: (n.count("/"), n))
    if not found:
        return None
    if "requirements.txt" in found:
        source, command = "requirements.txt", "pip install -r requirements.txt"
    elif package := next((name for name in found if name in ("pyproject.toml", "setup.py")), None):
        source, command = package, "pip install -e ."
    else:
        source, command = found[0], "COMMAND"
    return (
        f"The project has {source}, and nothing was installed. If it needs more than Colab has, "
        f'sync_project with setup="{command}" prepares this machine and each later one.'
    )
