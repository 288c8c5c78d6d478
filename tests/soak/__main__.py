"""`python -m tests.soak [SEED]`"""

import asyncio
import sys

from tests.soak.calls import soak_calls
from tests.soak.machines import soak_machines

seed = int(sys.argv[1]) if sys.argv[1:] else 0
for name, soak in (
    ("20,000 calls and 500 reconnects in three tabs", lambda: soak_calls(20_000, 500, seed)),
    ("400 steps on two machines", lambda: soak_machines(200, seed)),
):
    outcomes, samples = asyncio.run(soak())
    print(f"{name}: {dict(sorted(outcomes.items()))}")
    print(f"MiB, tasks and file descriptors after each fifth: {samples}", flush=True)
