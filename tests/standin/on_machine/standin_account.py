"""What the test has set for the user's account. It lies outside the machine, and outlives it."""

import json
import os
from pathlib import Path

ROOT = Path(os.environ["STANDIN_ACCOUNT"])


def read(part):
    return json.loads((ROOT / "account.json").read_text())[part]
