"""The cells and jobs that the simulated agent runs, and the marks by which each tells the truth.

Marks are files outside the machine. In the code below, DONE marks that the work was not cut short,
MARKS is their common path, and WORD is unique to each piece of work.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil


class Kind(NamedTuple):
    code: str
    expected: str
    """Its status, cause and exit code, if nothing disturbs it."""
    limit: float | None = None


_NAP = "import time; time.sleep(0.4)"
_SAVES = "import m; m.work('MARKS', 'WORD')"
CELLS = {
    "prints": Kind("print('WORD'); DONE", "ok"),
    "silent": Kind(f"{_NAP}; DONE", "ok"),
    "slow": Kind(f"print('WORD', flush=True); {_NAP}; DONE", "ok"),
    "limited": Kind(f"{_NAP}; DONE", "ok", limit=60),
    "shell": Kind("!echo WORD; sleep 0.4 && touch MARKS.done", "ok"),
    "clears": Kind("from IPython.display import clear_output as c; print(1); c(); DONE", "ok"),
    "looks bad": Kind("print('^C\\nProcess is interrupted.\\nTraceback'); DONE", "ok"),
    "catches Stop": Kind(f"try:\n    {_NAP}; DONE\nexcept KeyboardInterrupt:\n    print(1)", "ok"),
    "raises": Kind(f"{_NAP}; 1 / 0", "error"),
    "syntax": Kind("def (", "error"),
    "exits": Kind("import sys; sys.exit(2)", "error"),
    "bash fails": Kind("%%bash\nsleep 0.2; exit 5", "error"),
    "shell fails": Kind("!sleep 0.2; exit 3", "error shell 3"),
    "shell is killed": Kind("!kill -9 $$", "error shell -9"),
    "captured shell fails": Kind("x = !exit 4", "error shell 4"),
    "hidden shell fails": Kind("getattr(get_ipython(), 'sys' + 'tem')('exit 6')", "error shell 6"),
    "bad magic": Kind("%nonsense", "error usage"),
    "dies": Kind(f"import os; print(1, flush=True); {_NAP}; os._exit(1)", "error kernel_died"),
    "dies silently": Kind("import os; os._exit(1)", "error kernel_died"),
    "times out": Kind("import time; time.sleep(8); DONE", "stopped timeout", limit=0.3),
    "shell times out": Kind("!sleep 8 && touch MARKS.done", "stopped timeout", limit=0.3),
}
JOBS = {
    "job": Kind("echo WORD; sleep 0.4; DONE", "ok 0"),
    "job fails": Kind("sleep 0.2; exit 4", "error 4"),
    "job times out": Kind("sleep 8 && DONE", "stopped timeout", limit=0.3),
}
PROJECT_CELL = Kind(f"{_SAVES}; DONE", "ok")
PROJECT_JOB = Kind(f'python -Sc "{_SAVES}" && DONE', "ok 0")
SLOW_PROJECT_JOB = Kind(f'python -Sc "{_SAVES}" && sleep 1 && DONE', "ok 0")
TRAINING = Kind("python -S trainer.py MARKS && echo WORD && DONE", "ok 0")
# It outlasts the time for which an idle machine is kept.
LONG_TRAINING = Kind(f"sleep 4; {TRAINING.code}", "ok 0")
# It ends when the simulation lets it.
LONG_JOB = Kind("until [ -e MARKS.go ]; do sleep 0.1; done; DONE", "ok 0")
RELEASES = [
    Kind("from google.colab import runtime; runtime.unassign(); DONE", "ok"),
    Kind("import google.colab; getattr(google.colab.runtime, 'un' + 'assign')(); DONE", "ok"),
    Kind(f"import google.colab; google.colab.runtime.unassign(); {_NAP}; DONE", "ok"),
]


@dataclass(eq=False)
class Work:
    word: str
    tool: str
    kind: Kind
    marks: Path
    is_disturbed: bool
    """Whether a fault gives the bridge an excuse not to know, or not to run it."""
    answers_at_home: list
    """What the project has given at home, from when this was asked for."""
    options: dict = field(default_factory=dict)
    """More arguments for its tool."""
    times_asked: int = 1
    restarts_left: int = 0
    was_asked_to_stop: bool = False
    resumes_from: int = 0
    """For a training, the newest whole checkpoint at home when it was asked for."""
    run_id: str | None = None
    results: list = field(default_factory=list)

    @property
    def is_job(self):
        return self.tool == "start_job"

    @property
    def is_alive(self):
        """Whether a job's shell runs. It noted its pid as it began."""
        try:
            return psutil.Process(int(self.lines("began")[-1])).status() != psutil.STATUS_ZOMBIE
        except (IndexError, psutil.NoSuchProcess):
            return False

    @property
    def code(self):
        done = "touch MARKS.done" if self.is_job else "open('MARKS.done', 'w').close()"
        code = self.kind.code.replace("DONE", done)
        code = f"echo $$ >> MARKS.began; {code}" if self.is_job else f"{code}\n# WORD"
        return code.replace("MARKS", str(self.marks)).replace("WORD", self.word)

    @property
    def arguments(self):
        limit = {"timeoutSeconds": self.kind.limit} if self.kind.limit else {}
        return {"command" if self.is_job else "code": self.code, **limit, **self.options}

    def mark(self, name):
        return self.marks.with_suffix(f".{name}")

    def lines(self, name):
        return self.mark(name).read_text().splitlines() if self.mark(name).exists() else []
