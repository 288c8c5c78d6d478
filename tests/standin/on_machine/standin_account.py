"""What the test has set for the user's account. It lies outside the machine, and outlives it."""

import json
from pathlib import Path

MACHINE = Path(__file__).parents[1]
ROOT = MACHINE.parent


def read(part):
    return json.loads((ROOT / "account.json").read_text())[part]
