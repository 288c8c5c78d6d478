"""Entries of a folder that move only if a pattern names them."""

import re

KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)[\w-]*|rclone\.conf|_netrc|secrets\.toml"
    r"|(kaggle|token|(application_default_)?credentials|(client_secret|service[-_]?account).*)\.json"
    r"|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|env)|.*accesskeys\.csv"
    r"|\.(netrc|npmrc|pypirc|envrc|pgpass|htpasswd|s3cfg|boto|git-credentials)"
    r"|\.env[.-](?!(.*\.)?(example|sample|template|dist)$).*|\.(.*[._-])?(secrets?|token)(\..*)?",
    re.IGNORECASE,
)
# What doesn't come home: credentials, caches, and what git, an agent, an editor or a shell obeys.
NEVER = re.compile(
    r"\.(git.*|hg|svn|env.*|ssh|gnupg|aws|azure|gcloud|kube|docker|kaggle|huggingface|config|netrc"
    r"|npmrc|pypirc|pgpass|s3cfg|boto|.*(secret|token|credential).*|claude.*|codex|gemini.*|cursor.*"
    r"|mcp\.json|windsurf.*|aider.*|cline.*|roo.*|continue|kiro|agents?|opencode|amazonq|junie"
    r"|vscode|idea|zed|devcontainer.*|editorconfig|husky|pre-commit.*|direnv|dir-locals\.el"
    r"|(n?vim|ex|bash|zsh)rc|n?vim\.lua|profile|venv|.*cache|ipynb_checkpoints|colab-mcp.*)"
    r"|(claude(\.local)?|agents|gemini)\.md|id_(rsa|dsa|ecdsa|ed25519).*"
    rf"|\w+_credentials\.json|{KEY_NAME.pattern}",
    re.IGNORECASE,
)
