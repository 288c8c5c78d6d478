"""A linked project that is edited at both ends, and what must be true of its files."""

import shutil

from tests.harness import contents, write

_NAMES = ["a.txt", "b.txt", "data/c.txt", "data/d.txt"]


class Project:
    """Every version of every file has a content of its own, so each can be looked for."""

    def __init__(self, here, there, random, words):
        self.here = here
        self.there = there
        self._random = random
        self._words = words
        self._ours = {}
        self._theirs = set()
        """Versions that were written on the machine, and that only its loss may take."""
        self._edited_there_last = set()
        self._results = {}
        self._write_here(".gitignore", b"out/\n")
        self.edit_code()

    def edit_code(self):
        self.version = next(self._words)
        self._write_here("m.py", f"VERSION = {self.version!r}\n".encode())

    def edit_both(self):
        name = self._random.choice(_NAMES)
        self.edit_there(name)
        self.edit_here(name)

    def edit_here(self, name=None):
        name = name or self._random.choice(_NAMES)
        self._write_here(name, next(self._words).encode())
        self._edited_there_last.discard(name)

    def delete_here(self):
        name = self._random.choice(_NAMES)
        (self.here / name).unlink(missing_ok=True)
        return self._ours.pop(name, None)

    def rename_here(self):
        if content := self.delete_here():
            self._write_here(self._random.choice(_NAMES), content)

    def edit_there(self, name=None):
        name, content = name or self._random.choice(_NAMES), next(self._words).encode()
        if self.there.exists():
            self._theirs -= {contents(self.there).get(name)}
            write(self.there, {name: content})
            self._theirs.add(content)
            self._edited_there_last.add(name)

    def lose_machine(self):
        shutil.rmtree(self.there, ignore_errors=True)
        self._theirs.clear()
        self._edited_there_last.clear()

    def check_nothing_is_lost(self):
        here = contents(self.here)
        results = {name: here.pop(name) for name in list(here) if name.startswith("out/")}
        assert here == self._ours, "a local file was changed"
        assert self._results.items() <= results.items(), "a result that had come home was lost"
        self._results = {name: content for name, content in results.items() if "/." not in name}
        assert self._theirs <= set(contents(self.there).values()), "an edit made there was lost"

    def check_is_in_step(self):
        """After a sync that nothing disturbed."""
        there = contents(self.there)
        for name in [*_NAMES, "m.py"]:
            is_theirs = there.get(name) in self._theirs
            may_stay = is_theirs and (name in self._edited_there_last or name not in self._ours)
            assert may_stay or there.get(name) == self._ours.get(name), f"{name} is stale"
        results = {name: content for name, content in there.items() if name.startswith("out/")}
        assert results == self._results, "a result wasn't pulled or restored"

    def _write_here(self, name, content):
        write(self.here, {name: content})
        self._ours[name] = content
