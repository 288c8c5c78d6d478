"""The four projects, as their users would start them, and what an unbroken run of each gives."""

import os
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.harness import write

WHEELS = Path(sys.prefix, "wheels")
"""`just trainers` fills it. It takes the place of the package index, which machines lack."""


@dataclass(frozen=True)
class Trainer:
    name: str
    weights: str
    """The file of its final weights. The folder at its top has the checkpoints."""
    options: tuple[str, ...]
    """Of `colab-mcp run`."""
    arguments: tuple[str, ...] = ("train.py",)
    """Of Python."""

    @property
    def checkpoints(self):
        return self.weights.partition("/")[0]

    def check_out(self, folder):
        shutil.copytree(Path(__file__).with_name("projects") / self.name, folder)
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        subprocess.run(["git", "add", "."], cwd=folder, check=True)
        if "data/" in self.options:
            dice = random.Random(0)
            rows = (",".join(f"{dice.gauss():.3f}" for _ in range(129)) for _ in range(200))
            write(folder, {"data/train.csv": "\n".join(rows).encode()})

    def unbroken_weights(self, folder):
        """From a run on this computer, with no bridge."""
        project, packages = folder / "project", folder / "packages"
        self.check_out(project)
        if (project / "pyproject.toml").exists():
            install = ["pip", "install", "-q", "--no-deps", "--target", packages, *WHEELS.iterdir()]
            subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
        variables = {"STEP_SECONDS": "0", "PYTHONPATH": f"src{os.pathsep}{packages}"}
        done = subprocess.run(
            [sys.executable, *self.arguments],
            cwd=project,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return (project / self.weights).read_bytes()


_HYDRA = ("--include", "data/", "--setup", "pip install -e .")
TRAINERS = [
    Trainer("huggingface", "out/model.safetensors", ("--pull", "out/", "--prune")),
    Trainer("lightning", "checkpoints/final.pt", ("--pull", "checkpoints/", "--pull", "*_logs/")),
    Trainer("dcp", "runs/final.pt", ("--pull", "runs/")),
    Trainer(
        "hydra",
        "checkpoints/final.pt",
        ("--pull", "checkpoints/", "--pull", "outputs/", *_HYDRA),
        ("-m", "tinynet.train"),
    ),
]
