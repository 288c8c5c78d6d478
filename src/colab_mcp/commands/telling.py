"""A tool's result, in words for a terminal."""

from colab_mcp.commands.terminal import say
from colab_mcp.commands.wording import for_a_person
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

_NAMES_SHOWN = 8
# These are told in words of their own, or are only for an agent.
_NOT_LISTED = {"runId", "status", "cause", "exitCode", "elapsedSeconds", "outputs", "finishing"}
_NOT_LISTED |= {"note", "notice", "error", "sync", "setup", "sent", "otherSessions", "busyWith"}
_NOT_LISTED |= {"lastLines"}


def advise(text: str | None) -> None:
    if text := for_a_person(text or ""):
        say(text)


def tell_failure(error: BridgeError) -> None:
    teller = Teller()
    teller.conclude(teller.tell(error.facts))
    say(str(error))


def is_active(run: Json) -> bool:
    """Whether another wait has more to tell: it runs, or its last pull or its release does."""
    return bool(run["status"] == "running" or run.get("finishing"))


def outcome(run: Json) -> str:
    code = f"exit code {run['exitCode']}" if "exitCode" in run else None
    return ", ".join(filter(None, (run["status"], run.get("cause"), code)))


def activity(run: Json) -> str:
    """What a run is doing, for the line of progress."""
    parts = [f"{run['elapsedSeconds']:.0f} s"]
    if (setup := run.get("setup", {})).get("status") == "running":
        parts += ["set-up:", *setup.get("log", "").splitlines()[-1:]]
    elif sync := run.get("sync"):
        parts.append(_words(sync))
    return " ".join([*parts, for_a_person(run.get("note", ""))]).strip()


class Teller:
    """Says what the results of one run add, each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._moved: dict[str, dict[str, None]] = {}
        """The names under each heading of `sync`, where a result may list only what is new."""

    def tell(self, result: Json) -> Json:
        sync = result.get("sync", {})
        for heading, names in sync.items():
            if isinstance(names, list):
                self._moved.setdefault(heading, {}).update(dict.fromkeys(map(_words, names)))
        self.say_once(result.get("notice"))
        return result

    def conclude(self, result: Json) -> None:
        """`result` is the last one, and has been through `tell`."""
        sync = result.get("sync", {})
        moved = {heading: _latest(list(names)) for heading, names in self._moved.items()}
        self._moved = {}
        for key, value in (result | sync | moved).items():
            if key in ("release", "results"):
                advise(f"{key}: {value}")
            elif key not in _NOT_LISTED:
                say(f"{key}: {_words(value)}")
        if (setup := result.get("setup", {})).get("status") == "error":
            log = setup.get("log", "")
            for line in () if log in self._said else log.splitlines():
                say(f"set-up: {line}")
            self._said.add(log)
        self.say_once(sync.get("note"))
        self.say_once(result.get("note"))

    def say_once(self, text: str | None) -> None:
        if text and text not in self._said:
            self._said.add(text)
            advise(text)


def _latest(names: list[str]) -> list[str]:
    return names if len(names) <= _NAMES_SHOWN else ["...", *names[-_NAMES_SHOWN:]]


def _words(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_words(each)}" for key, each in value.items())
    return ", ".join(map(_words, value)) if isinstance(value, list) else str(value)
