"""Who may connect, and what to tell the user when nobody did."""

import hmac
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import ClassVar
from urllib.parse import parse_qs

from colab_mcp.domain.errors import CONNECT_TOOL
from colab_mcp.domain.links import COLAB, COLAB_ALT_DOMAIN

UI_CONNECTION_TIMEOUT = 60.0
ALLOWED_ORIGINS = (COLAB, COLAB_ALT_DOMAIN)


@dataclass(frozen=True)
class Sighting:
    """Something that reached the listener and didn't become the paired tab."""

    value: str
    """What happened, in words that are safe to log."""
    protocol_version: str | None = None

    NO_HANDSHAKE: ClassVar["Sighting"]
    OTHER_USER: ClassVar["Sighting"]
    WRONG_ORIGIN: ClassVar["Sighting"]
    STALE_TOKEN: ClassVar["Sighting"]
    EMPTY_CONNECTION: ClassVar["Sighting"]
    SECOND_TAB: ClassVar["Sighting"]
    STRANGER: ClassVar["Sighting"]

    @classmethod
    def unknown_protocol(cls, version: str) -> "Sighting":
        return cls("a tab answered with an unknown version of MCP", version[:40])


Sighting.NO_HANDSHAKE = Sighting("a tab connected but never completed the MCP handshake")
Sighting.OTHER_USER = Sighting("the right token came from another user of this computer")
Sighting.WRONG_ORIGIN = Sighting("the right token came from a page that isn't Colab")
Sighting.STALE_TOKEN = Sighting("a Colab tab came with another token")
Sighting.EMPTY_CONNECTION = Sighting("a connection closed without sending a byte")
Sighting.SECOND_TAB = Sighting("a second tab came while one was connected")
Sighting.STRANGER = Sighting("something other than Colab came without the token")


@dataclass(frozen=True)
class Refusal:
    status: HTTPStatus
    sighting: Sighting
    token: str | None = None
    """The token of ours that the request presented, if any."""


def screen(
    target: str,
    authorization: Sequence[str],
    origins: Sequence[str],
    *,
    tokens: Collection[str],
    allowed: Collection[str],
) -> str | Refusal:
    """The token that admits an upgrade request, from its target and its headers' values."""
    from_colab = len(origins) == 1 and origins[0] in allowed
    found = _find_token(target, authorization, tokens)
    if isinstance(found, HTTPStatus):
        return Refusal(found, Sighting.STALE_TOKEN if from_colab else Sighting.STRANGER)
    return found if from_colab else Refusal(HTTPStatus.FORBIDDEN, Sighting.WRONG_ORIGIN, found)


def _find_token(
    target: str, authorization: Sequence[str], tokens: Collection[str]
) -> str | HTTPStatus:
    def match(offered: str) -> str | None:
        encoded = offered.encode(errors="replace")
        return next((ours for ours in tokens if hmac.compare_digest(encoded, ours.encode())), None)

    in_query = parse_qs(target.partition("?")[2], keep_blank_values=True).get("access_token")
    if in_query and (token := match(in_query[0])):
        return token
    if not authorization:
        return HTTPStatus.FORBIDDEN if in_query else HTTPStatus.UNAUTHORIZED
    words = " ".join(authorization).split()
    # RFC 9110, section 11.1: the scheme is case-insensitive.
    if len(words) != 2 or words[0].lower() != "bearer":
        return HTTPStatus.BAD_REQUEST
    return match(words[1]) or HTTPStatus.FORBIDDEN


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    advice: str
    definite: bool = True
    """Whether waiting longer is pointless."""


PASTE_STEPS = (
    'open the command palette (Ctrl+Shift+P), choose "Connect to a local Colab MCP server" '
    "and paste the pairing code"
)
SAME_TAB_STEPS = (
    f"To re-pair the same tab, call {CONNECT_TOOL} with openBrowser=false, and have the user, in "
    f"that tab, {PASTE_STEPS}. A fresh scratch tab would be a blank notebook."
)

_AGAIN = f"Then call {CONNECT_TOOL} again."
# In order of how much each says: a tab that got further outranks one that didn't.
_FAILURES = {
    Sighting.NO_HANDSHAKE: Diagnosis(
        "no_handshake",
        "A tab connected but didn't answer the MCP handshake, so it was dropped. Ask the user to "
        f"close it and keep the next one in front. {_AGAIN} If this repeats, Colab may have "
        "changed: run `colab-mcp doctor --live`.",
    ),
    Sighting.OTHER_USER: Diagnosis(
        "other_user",
        "The token came from a program of another user of this computer, so it was refused. If "
        "that was the user's own browser or tunnel, they must run this server as the same user: "
        'without sudo, or in a container with --user "$(id -u)". If not, someone else has read '
        "the token. They can't use it, and the user's own tab can still connect.",
    ),
    Sighting.WRONG_ORIGIN: Diagnosis(
        "wrong_origin",
        f"The token came from a page whose origin isn't {COLAB} or {COLAB_ALT_DOMAIN}, so it was "
        "refused. Ask the user to open Colab directly, with no proxy or extension that rewrites "
        f"the Origin header. {_AGAIN}",
    ),
    Sighting.STALE_TOKEN: Diagnosis(
        "stale_token",
        "A Colab tab came with a stale token, from an earlier start of this server. Ask the user "
        f"to close that old tab and click Connect in the new one. {_AGAIN} To keep the old tab, "
        "pass openBrowser=false for a current pairing code.",
    ),
    Sighting.EMPTY_CONNECTION: Diagnosis(
        "browser_blocked",
        "The browser opened a connection and closed it unused, as it does when local network "
        "access is denied. Ask the user to click the icon left of Colab's address, open Site "
        f'settings and allow "Local network access". {_AGAIN}',
    ),
}
_PROMPT_IS_UP = Diagnosis(
    "browser_blocked",
    "The browser is holding a connection open and silent, probably while it asks to allow local "
    f"network access. Ask the user to click Allow in that prompt. {_AGAIN}",
    definite=False,
)
NO_CONTACT = Diagnosis(
    "no_contact",
    'Nothing has come from the browser. Ask the user to click Connect in the dialog "Connect to '
    'a local Colab MCP server" in the Colab tab, after signing in to Google if need be. Safari '
    "fails silently: use Chrome or Edge. A late click still connects, and get_status shows it.",
    definite=False,
)


def diagnose(sightings: Collection[Sighting], *, silent_socket: bool) -> Diagnosis | None:
    """What the listener's sightings say, if there were any that matter."""
    for sighting in sightings:
        if sighting.protocol_version is not None:
            return Diagnosis(
                "unknown_protocol",
                f"The tab answered with MCP version {sighting.protocol_version!r}, which this "
                "server doesn't know, so it was dropped. Ask the user to update colab-mcp.",
            )
    for sighting, diagnosis in _FAILURES.items():
        if sighting in sightings:
            return diagnosis
    return _PROMPT_IS_UP if silent_socket else None


def other_notebook(url: str | None) -> Diagnosis:
    """A tab did pair, but not by the link that the call waited for."""
    holds = f"It holds {url}" if url else "It may hold any notebook"
    return Diagnosis(
        "other_notebook",
        f"A tab connected with another call's link or code. {holds}, and the tools now work in "
        f"it. To switch, ask the user to close that tab, and call {CONNECT_TOOL} again with the "
        "same arguments.",
    )


def unopened(port: int, browser_failure: str | None) -> Diagnosis:
    """The steps for pairing by hand. They name the link and the code, and hold neither."""
    return Diagnosis(
        "no_browser" if browser_failure else "manual",
        (f"No browser was opened: {browser_failure}. " if browser_failure else "")
        + f"For a notebook that is already open, such as a tab that dropped, ask the user to "
        f"{PASTE_STEPS}. For a new tab, they open the link and click Connect. If the browser is on "
        f"another machine, they first run there: ssh -L {port}:localhost:{port} USER@THIS_HOST. "
        "get_status shows when the tab is in.",
    )
