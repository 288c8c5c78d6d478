"""Entries of a folder that move only if a pattern names them."""

import functools
import os
import re
import stat
from pathlib import Path

from colab_mcp.remote.selection import Entry

_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|rclone\.conf|_netrc|secrets\.toml"
    r"|(kaggle|token|(application_default_)?credentials)([-_ ](\d+|old|new|backup))?\.json"
    r"|(client_secret|service[-_]?account).*\.json"
    r"|.*\.(pem|priv|p8|p12|pfx|ppk|jks|keystore|env)|.*accesskeys\.csv"
    r"|\.(netrc|npmrc|pypirc|envrc|pgpass|htpasswd|s3cfg|boto|git-credentials)"
    r"|\.env[.-](?!(.*\.)?(example|sample|template|dist)$).*|\.(.*[._-])?(secrets?|token)(\..*)?",
    re.IGNORECASE,
)
# What browsers, file managers and editors add to the name of a copy.
_COPY_MARK = re.compile(
    r"^copy of | ?\((\d+|(\w+ )?copy( \d+)?)\)|( -)? copy( \d+)?"
    r"|(\.(bak|backup|save|old|orig|\d\d?)|~)$",
    re.IGNORECASE,
)
_KEY_CONTENT = re.compile(
    rb'-----BEGIN [A-Z ]*PRIVATE KEY|"type"\s*:\s*"(service_account|authorized_user)"'
    rb"|aws_secret_access_key\s*=\s*[\w/+]{40}"
)
_MAY_HOLD_A_KEY = (
    ".json",
    ".txt",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".properties",
    ".asc",
    ".key",
)
_LARGEST_KEY = 16_384
# Tools' credentials and caches, and what git, an agent, an editor or a shell would obey.
NEVER = re.compile(
    r"\.(git.*|hg|svn|env.*|ssh|gnupg|aws|azure|gcloud|kube|docker|kaggle|huggingface|config|netrc"
    r"|npmrc|pypirc|pgpass|s3cfg|boto|.*(secret|token|credential).*|claude.*|codex|gemini.*|cursor.*"
    r"|mcp\.json|windsurf.*|aider.*|cline.*|roo.*|continue|kiro|agents?|opencode|amazonq|junie"
    r"|vscode|idea|zed|devcontainer.*|editorconfig|husky|pre-commit.*|direnv|dir-locals\.el"
    r"|(n?vim|ex|bash|zsh)rc|n?vim\.lua|profile|venv|.*cache|ipynb_checkpoints|colab-mcp.*)"
    r"|(claude(\.local)?|agents|gemini)\.md|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|\w+_credentials\.json",
    re.IGNORECASE,
)


def original_name(name: str) -> str:
    """Of a copy."""
    return _COPY_MARK.sub("", name)


def is_key(file: Entry | Path) -> bool:
    name = original_name(file.name)
    if _KEY_NAME.fullmatch(name):
        return True
    if "." in name[1:] and not name.lower().endswith(_MAY_HOLD_A_KEY):
        return False
    status = file.stat()
    is_small_file = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_KEY
    return is_small_file and _holds_key(os.fspath(file), status.st_size, status.st_mtime_ns)


def stays_on_the_machine(entry: Entry, is_folder: bool) -> bool:
    try:
        return bool(NEVER.fullmatch(entry.name)) or (not is_folder and is_key(entry))
    except OSError:  # It can't be read, or is a link to no file.
        return False


@functools.lru_cache(maxsize=2**16)
def _holds_key(path: str, size: int, modified: int) -> bool:
    with open(path, "rb") as file:
        return bool(_KEY_CONTENT.search(file.read(size)))
