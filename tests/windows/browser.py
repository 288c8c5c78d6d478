"""Runs on Windows as the browser: writes its link down, and answers once it is asked to."""

import sys
import time
from pathlib import Path

folder, link = Path(sys.argv[1]), sys.argv[2]
(folder / "links").write_text(link)
for _ in range(600):
    if (folder / "question").exists():
        (folder / "answer").touch()
        break
    time.sleep(0.1)
