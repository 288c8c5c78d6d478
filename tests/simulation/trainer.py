"""A trainer that resumes from its newest checkpoint, writes a few more, and keeps the last two.

Each checkpoint is a folder, and also one file that is rewritten in place, as by `torch.save`.
It runs on the machine. It tells the simulation what it found there, and what it has made whole.
"""

import hashlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

FILES = {"model.bin": 60_000, "optimizer.bin": 20_000, ".metadata": 20}


def digest(file):
    return hashlib.md5(file.read_bytes()).hexdigest() if file.exists() else None


def rewrite(file, marks):
    weights = os.urandom(40_000)
    tell(marks, "weights", hashlib.md5(weights).hexdigest())
    with file.open("wb", 0) as half_written:
        half_written.write(weights[:20_000])
        time.sleep(0.15)
        half_written.write(weights[20_000:])


def describe(results):
    """For each checkpoint's step, the digest and time of each of its files."""
    return {
        folder.name.removeprefix("checkpoint-"): {
            file.name: [digest(file), int(file.stat().st_mtime)]
            for file in folder.iterdir()
            if file.name in FILES
        }
        for folder in results.glob("checkpoint-*")
    }


def tell(marks, name, value):
    with open(f"{marks}.{name}", "a") as file:
        file.write(json.dumps(value) + "\n")


def main(marks):
    results, trained_here = Path("out/training"), Path.home() / "trained"
    results.mkdir(parents=True, exist_ok=True)
    last, found = results / "last", describe(results)
    if not trained_here.exists():
        link = os.readlink(last) if last.is_symlink() else None
        weights = digest(results / "weights.pt")
        tell(marks, "restored", {"checkpoints": found, "last": link, "weights": weights})
        trained_here.touch()
    first = max(map(int, found), default=0) + 1
    tell(marks, "first", first)
    for step in range(first, first + 3):
        rewrite(results / "weights.pt", marks)
        time.sleep(0.1)
        folder = results / f"checkpoint-{step}"
        folder.mkdir()
        for name, size in FILES.items():
            (folder / name).write_bytes(os.urandom(size))
            tell(marks, "wrote", [str(step), describe(results)[str(step)]])
            time.sleep(0.05)
        (results / "last.new").unlink(missing_ok=True)
        (results / "last.new").symlink_to(folder.name)
        (results / "last.new").replace(last)
        for old in sorted(map(int, describe(results)))[:-2]:
            shutil.rmtree(results / f"checkpoint-{old}")


if __name__ == "__main__":
    main(sys.argv[1])
