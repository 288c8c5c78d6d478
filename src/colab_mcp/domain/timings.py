"""How long the use cases wait, in seconds, and how much they keep. Tests pass their own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timings:
    grace: float = 2.0
    """What a call may spend beyond its wait, or a step beyond a stop, to give a better answer."""
    fetch: float = 3.0
    """How long a run's end is held back, so that small results are home when it is told."""
    compare: float = 4.0
    """For reading a cell to see whether its run is still the one that was asked for."""
    whole_call: float = 25.0
    """For a tool that isn't a run, which must answer inside the 30 s that many clients allow."""
    step: float = 24.0
    """For a step of the bridge's code that shows no sign of life, once the kernel has answered."""
    first_step: float = 180.0
    """For a visit's first step, which may have to wait for a machine."""
    take_turns: float = 4.0
    """For which a step is tried again if the page turns it away, as behind another bridge's."""
    ticket: float = 5.0
    restart: float = 40.0
    """Colab takes 10 to 15 s to replace a dead kernel."""
    held: float = 1.0
    """A kernel that holds a question for this long is busy."""
    quiet: float = 20.0
    """The page may never answer for a cell whose kernel died, so after this the kernel is asked."""
    attention: float = 60.0
    """For how long after its last wait the agent counts as present."""
    idle: float = 20 * 60.0
    """Colab takes back an idle machine after about 90 minutes, and sometimes sooner."""
    flush: float = 12.0
    quick_turn: float = 1.4
    """The longest turn of the cell that follows jobs, while the kernel is in use."""
    turn: float = 13.5
    """And otherwise."""
    pull: float = 6.0
    """The least time between two looks for a running job's results, unless a call wants one."""
    hold: float = 600.0
    """For which a cell that holds the kernel may show nothing new."""
    second_stop: float = 6.0
    """From the second interrupt to the stop. A kernel that is being restarted is gone by then."""
    click: float = 180.0
    """A new machine that takes longer than this was waiting for the user's click."""
    own_release: float = 60.0
    """For which the own release of a job with nothing to pull waits for the bridge. A cell that
    has asked for one may go on for half of it."""
    idle_gpu: float = 600.0

    @property
    def lease(self) -> float:
        """For which a workspace keeps the kernel after using it. For `attention`, its bridge sends
        a cell without asking whose the kernel is; the rest is for a slow page.
        """
        return self.attention * 1.5


@dataclass(frozen=True)
class Bounds:
    runs: int = 200
    """Ended runs in memory, for each tab."""
    characters: int = 64 * 2**20
    """Of their outputs."""
    log: int = 32 * 2**20
    """Of a job's log in memory. Past it the middle stays on the machine."""
