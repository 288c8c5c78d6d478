"""Telling a key or a password by its name or its form."""

import re

_NAME = re.compile(r"secret|passw|passphrase|credential|\b(?:pass|pwd?|pin|creds?)\b")
# Numbers under these names are usually counts and ids, as in `max_token`.
_TEXT_NAME = re.compile(
    r"(?:token|key|cookies?)\b|\b(?:auth|authorization|bearer|dsn|pat|webhook)\b"
    r"|(?:api|access|refresh|private|ssh|hf|github|openai|aws) ?(?:token|key)s\b"
)
# In machine learning, these are a piece of text and the name of a column.
_ORDINARY = re.compile(
    r"\b(?:pad|[be]o[st]|unk|sep|cls|mask|next|last|first|start|end|stop|special|image) token\b"
    r"|\b(?:sort|group|primary|label|text|image|input|output|target|metric|cache) key\b"
)
_FORM = re.compile(
    r"\b(?:[sprg]k[-_]|gsk_|hf_|gh[pousr]_|github_pat_|glpat-|xox\w-|AIza|A[KS]IA|ya29\.|eyJ)"
    r"[\w-]{12}|-----BEGIN |://[^/\s]*:[^/\s]+@"
    r"|(?i:(?:token|key|secret|passw(?:or)?d|pwd|sig|signature)[\"']?\s*[=:]\s*\S|bearer\s+\S{8})"
    r"|(?i:--(?:token|password|api-key)\s+\S)"
    # What is left looks random: a long run of letters and digits, or 40 characters of base64.
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}|(?=[a-z]*[A-Z])[A-Za-z]{32}"
    r"|^(?=.*\d)(?=.*[A-Z])[A-Za-z\d+][A-Za-z\d+/]{39}$|\b[\da-f]{8}(?:-[\da-f]{4}){3}-"
)


def names_a_secret(name: str, is_number: bool = False) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", name[:200]).lower()
    if _NAME.search(words):
        return True
    return not is_number and bool(_TEXT_NAME.search(_ORDINARY.sub("", words)))


def has_secret_form(text: str) -> bool:
    return bool(_FORM.search(text))
