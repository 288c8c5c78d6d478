"""The one error tree. A message gives the cause and the next step, and is shown to the agent."""

CONNECT_TOOL = "open_colab_browser_connection"
CONNECT_FIRST = f"Call {CONNECT_TOOL} first."


class BridgeError(Exception):
    """A failure that the agent or the user can act on. `facts` become keys of the result."""

    def __init__(self, message: str, **facts: object) -> None:
        super().__init__(message)
        self.facts = facts


class SetupError(BridgeError):
    """The bridge can't start as configured."""


class CannotShare(SetupError):
    """The workspace's background process can't serve this client, or none can be had."""


class NoBrowser(BridgeError):
    """No browser could be started."""


class TabLost(BridgeError):
    """There is no tab to talk to."""


class NotConnected(TabLost):
    """The call was never sent."""

    def __init__(self, advice: str = CONNECT_FIRST) -> None:
        super().__init__(f"No Colab tab is connected. {advice}")


class Dropped(TabLost):
    """The call was sent, and the socket went before the reply came."""

    def __init__(self, why: str) -> None:
        super().__init__(
            f"The Colab tab disconnected ({why}) before it answered, so the outcome is unknown. "
            f"The call was not repeated. Call {CONNECT_TOOL}, then check with get_cells."
        )


class PageError(BridgeError):
    """The tab is there, but a call to it came to nothing."""


class NoAnswer(PageError):
    """No readable reply came in time."""


class PageRefused(PageError):
    """The page answered with an error."""


class UnknownShape(PageError):
    """The page answered in a shape that the bridge doesn't know, so nothing was read from it.

    `facts["pageSaid"]` quotes the answer, in bounded length. It may hold code and outputs, so it
    is never part of the message, which may be logged.
    """


class NoProof(PageError):
    """A cell with the bridge's own code came back without a whole reply from that code."""


class NoSign(NoProof):
    """It came back with no output at all."""


class ForeignKernel(BridgeError):
    """The kernel is not IPython's: R's, perhaps."""


class Released(BridgeError):
    """The machine was released, and no call has asked for another since."""

    def __init__(self) -> None:
        super().__init__("The machine was released, and a cell would start a new, billed one.")


class Interrupted(BridgeError):
    """A stop ended the wait for the kernel."""

    def __init__(self) -> None:
        super().__init__("A stop came before the kernel answered.")


class RemoteError(BridgeError):
    """The bridge's own code ran on the Colab machine, and raised."""


class DriveNotMounted(RemoteError):
    """Files were to go to Google Drive, and the machine doesn't have it there."""


class SetupFailed(BridgeError):
    """The project's set-up command failed. That is the user's code, so it is a run's outcome."""


class MachineReplaced(BridgeError):
    """The Colab machine changed in the middle of an operation."""


class NoSuchCell(BridgeError):
    def __init__(self, cell_id: str) -> None:
        super().__init__(
            f"This notebook has no cell {cell_id!r}. get_cells with outline=true lists the cells, "
            "and get_status the runs."
        )
