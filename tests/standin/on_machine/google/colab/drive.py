import time

import standin_account


def flush_and_unmount(timeout_ms=86_400_000):
    """Each call is an empty file, whose suffix says how far it got."""
    call = standin_account.ROOT / f"drive-flush-{time.time_ns()}.started"
    call.touch()
    began, timed_out = time.monotonic(), False
    while not timed_out and time.monotonic() - began < standin_account.read("drive")["seconds"]:
        time.sleep(0.01)
        timed_out = time.monotonic() - began > timeout_ms / 1000
    if timed_out or standin_account.read("drive")["fails"]:
        call.rename(call.with_suffix(".failed"))
        raise ValueError("flush_and_unmount failed")
    call.rename(call.with_suffix(".flushed"))
