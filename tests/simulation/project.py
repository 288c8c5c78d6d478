"""A linked project that is edited at both ends. Every version of a file has its own content."""

import itertools
import subprocess
import sys
from pathlib import Path

from tests.harness import contents, write
from tests.simulation import trainer

NAMES = ["a.txt", "b.txt", "data/c.txt", "data/d.txt"]
# What it gives depends on a module that it imports, and on a default taken from there.
_MODULE = """import os
from config import SETTING
def answer(setting=SETTING):
    return f"VERSION {setting}"
def work(marks, word):
    with open(marks + ".saw", "a") as file:
        file.write(answer() + "\\n")
    os.makedirs("out", exist_ok=True)
    with open(f"out/{word}", "w") as file:
        file.write(word)
"""


class Project:
    def __init__(self, here, kernel):
        self.here = here
        self.ours = {}
        """What the user has written here."""
        self.theirs = set()
        """Versions that were written on the machine, and that only its loss may take."""
        self.edited_there_last = set()
        self.results = {}
        """The plain results that have been seen at home."""
        self.best_step = 0
        """The newest whole checkpoint that has been seen at home."""
        self.had_whole_weights = False
        self._kernel = kernel
        self._words = (f"v{number}" for number in itertools.count())
        self._answer = None
        self._write_here(".gitignore", "out/\n")
        self._write_here("trainer.py", Path(trainer.__file__).read_text())
        self.edit_code(None)
        self.edit_setting(None)

    @property
    def there(self):
        return self._kernel.content / "p"

    @property
    def answer(self):
        """What a fresh Python gives at home."""
        if self._answer is None:
            command = [sys.executable, "-SBc", "import m; print(m.answer(), end='')"]
            self._answer = subprocess.check_output(command, cwd=self.here, text=True)
        return self._answer

    def edit_code(self, dice):
        self._write_here("m.py", _MODULE.replace("VERSION", next(self._words)))
        self._answer = None

    def edit_setting(self, dice):
        self._write_here("config.py", f"SETTING = {next(self._words)!r}\n")
        self._answer = None

    def edit_here(self, dice, name=None):
        self._write_here(name or dice.choice(NAMES), next(self._words))

    def edit_there(self, dice, name=None):
        name, content = name or dice.choice(NAMES), next(self._words).encode()
        if self._kernel.has_machine and self.there.exists():
            self.theirs -= {contents(self.there).get(name)}
            write(self.there, {name: content})
            self.theirs.add(content)
            self.edited_there_last.add(name)

    def edit_both(self, dice):
        name = dice.choice(NAMES)
        self.edit_there(dice, name)
        self.edit_here(dice, name)

    def delete_here(self, dice):
        name = dice.choice(NAMES)
        (self.here / name).unlink(missing_ok=True)
        return self.ours.pop(name, None)

    def rename_here(self, dice):
        if content := self.delete_here(dice):
            self._write_here(dice.choice(NAMES), content.decode())

    EDITS = (edit_code, edit_setting, edit_here, edit_there, edit_both, delete_here, rename_here)

    def lose_machine(self):
        self.theirs.clear()
        self.edited_there_last.clear()

    def _write_here(self, name, text):
        write(self.here, {name: text.encode()})
        self.ours[name] = text.encode()
        self.edited_there_last.discard(name)
