"""An ipykernel that differs from the plain one where Colab's does. docs/colab.md has the facts."""

import codecs
import contextlib
import importlib.metadata
import io
import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
import uuid

import google.colab  # noqa: F401 (Libraries look for it in `sys.modules`.)
from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.formatters import JSONFormatter
from IPython.core.history import HistoryManager
from IPython.display import Javascript, publish_display_data
from IPython.utils.text import LSString, SList

_TYPE_HINT = "application/vnd.google.colaboratory.intrinsic+json"
_RULE = "\x1b[0;31m" + "-" * 75 + "\x1b[0m"
_IMPORT_NOTE = f"{_RULE}\nNOTE: a missing package can be installed with !pip or !apt.\n{_RULE}\n"


class Command:
    """Bash on a terminal. It is over when bash has exited and nothing holds the terminal open."""

    def __init__(self, line):
        self.args = line
        self._output = io.StringIO()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._terminal, theirs = os.openpty()
        modes = termios.tcgetattr(theirs)
        modes[1] &= ~termios.ONLCR
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        has_stdin = not os.environ.get("COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS")
        try:
            self._bash = subprocess.Popen(
                ["/bin/bash", "-c", line],
                stdin=theirs if has_stdin else subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
            )
            os.close(theirs)
            self.returncode = self._wait()
        finally:
            os.close(self._terminal)

    @property
    def output(self):
        return self._output.getvalue()

    def _repr_pretty_(self, printer, cycle):
        """As the value of `%%shell`, it shows as empty text."""

    def _wait(self):
        """The first two interrupts go to bash, and only the third reaches the cell."""
        for react in (self._interrupt, self._kill):
            try:
                return self._relay()
            except KeyboardInterrupt:
                with contextlib.suppress(KeyboardInterrupt):
                    react()
        return self._relay()

    def _interrupt(self):
        self._bash.send_signal(signal.SIGINT)

    def _kill(self):
        self._bash.terminate()
        time.sleep(0.5)
        self._bash.kill()

    def _relay(self):
        while True:
            # The signal may reach another thread, and is then seen only between system calls.
            if not select.select([self._terminal], [], [], 0.1)[0]:
                continue
            try:
                text = self._decoder.decode(os.read(self._terminal, 2**20))
            except OSError:  # Linux's way to say that the other side is closed.
                break
            sys.stdout.write(text)
            self._output.write(text)
        sys.stdout.flush()
        while self._bash.poll() is None:
            time.sleep(0.001)
        return self._bash.returncode


class History(HistoryManager):
    """Keeps a second list of every cell's source."""

    _input_hist_cells = [{"code": "", "cell_id": "", "start_time": 0}]  # noqa: RUF012

    def store_inputs(self, line_num, source, source_raw=None):
        super().store_inputs(line_num, source, source_raw)
        cell_id = self.shell.parent_header.get("metadata", {}).get("colab", {}).get("cell_id")
        entry = {"code": source_raw, "cell_id": cell_id, "start_time": time.time()}
        self._input_hist_cells.append(entry)

    def reset(self, new_session=True):
        super().reset(new_session)
        if new_session:
            del self._input_hist_cells[1:]

    def _history_with_cells_as_json(self):
        """What the page fetches."""
        return Javascript(json.dumps(self._input_hist_cells))


class TypeHintFormatter(JSONFormatter):
    """Tells the page that a value is a string."""

    format_type = _TYPE_HINT
    print_method = "_repr_intrinsic_type_"


class Shell(ZMQInteractiveShell):
    def init_history(self):
        self.history_manager = History(shell=self, parent=self)
        self.configurables.append(self.history_manager)

    def init_display_formatter(self):
        super().init_display_formatter()
        formatter = TypeHintFormatter(parent=self.display_formatter)
        formatter.for_type(str, lambda _: {"type": "string"})
        self.display_formatter.formatters[_TYPE_HINT] = formatter
        self.display_formatter.active_types = self.display_formatter.format_types

    def init_magics(self):
        super().init_magics()
        self.register_magic_function(_shell_magic, "line_cell", "shell")
        self.register_magic_function(lambda line: self.system(f"pip {line}"), "line", "pip")

    def run_cell_magic(self, magic_name, line, cell):
        """A magic with arguments may have an empty body."""
        return super().run_cell_magic(magic_name, line, cell or (line and " "))

    def _showtraceback(self, etype, evalue, stb):
        """After a failed import, the traceback's last line is not the message."""
        note = ["", _IMPORT_NOTE] if issubclass(etype, ImportError) else []
        super()._showtraceback(etype, evalue, [*stb, *note])

    def system(self, cmd):
        command = Command(self.var_expand(cmd, depth=1))
        self.user_ns["_exit_code"] = command.returncode
        _show_kill(command)
        _warn_of_replaced_modules(cmd, command.output)

    def getoutput(self, cmd, split=True, depth=0):
        """The output shows while the command runs, under a tag by which it is then cleared."""
        line, tag = self.var_expand(cmd, depth=depth + 1), uuid.uuid4().hex
        _change_tags(add=[tag])
        try:
            command = Command(line)
        finally:
            _change_tags(remove=[tag])
        clear = {"wait": False, "output_tags": [tag]}
        self.kernel.session.send(self.kernel.iopub_socket, "clear_output", clear, self.get_parent())
        _show_kill(command)
        _warn_of_replaced_modules(cmd, command.output)
        return SList(command.output.splitlines()) if split else LSString(command.output)


class Kernel(IPythonKernel):
    shell_class = Shell


def _shell_magic(line, cell=None):
    source = line if cell is None else cell
    command = Command(source)
    if command.returncode and (cell is None or "--ignore-errors" not in line):
        raise subprocess.CalledProcessError(command.returncode, source, command.output)
    return command


def _show_kill(command):
    if command.returncode in (-signal.SIGINT, -signal.SIGTERM, -signal.SIGKILL):
        print("^C")


def _change_tags(add=(), remove=()):
    area = {"nodisplay": True, "add_tags": add, "remove_tags": remove}
    publish_display_data({}, {"outputarea": area})


def _warn_of_replaced_modules(line, output):
    if not re.match(r"\s*pip[23]?\s+install", line):
        return
    reports = " ".join(re.findall(r"Successfully installed (.*)", output))
    installed = {release.rpartition("-")[0] for release in reports.split()}
    owners = importlib.metadata.packages_distributions()
    if modules := sorted(m for m in owners if m in sys.modules and installed & {*owners[m]}):
        warning = {"pip_warning": {"packages": modules}, "id": uuid.uuid4().hex}
        publish_display_data({"application/vnd.colab-display-data+json": warning})
