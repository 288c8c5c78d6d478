"""How the bridge and the kernel name a cell's source to each other."""

import hashlib


def digest(source: str) -> str:
    """Identifies a cell's source, whatever the page did to its white space."""
    return hashlib.sha256("".join(source.split()).encode(errors="replace")).hexdigest()[:16]
