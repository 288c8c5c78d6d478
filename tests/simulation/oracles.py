"""What must be true, whatever happened. Each is judged by the stand-in's record and by marks.

A failure's message starts with its kind and a colon, by which failures are grouped.
"""

from itertools import pairwise

from tests.harness import outcome
from tests.simulation import checkpoints
from tests.simulation.project import NAMES
from tests.simulation.work import PROJECT_CELL

UNSURE = {"unconfirmed", "lost", "refused"}


def check_result(world, work, result):
    """As each run's end is told."""
    told = outcome(result)
    world.outcomes[told] += 1
    true = _true_of_a_job(world, work) if work.is_job else _true_of_a_cell(world, work)
    if result["status"] in UNSURE:
        assert work.is_disturbed, f"no answer, with no excuse: {work.word} is {told}"
        return
    is_true = told in true or f"{result['status']} *" in true
    assert is_true, f"a false {result['status']}: {work.word} is {told}, and should be in {true}"
    if not work.is_disturbed:
        expected = "stopped" if work.was_asked_to_stop else work.kind.expected
        assert told in (expected, work.kind.expected), f"a needless failure: {work.word} is {told}"
    if told.startswith("ok"):
        _check_it_ran_as_at_home(world, work)
    if told.startswith("ok") and work.is_job and not work.is_disturbed and world.has_link:
        _check_the_machine_has_our_files(world.project)


def _true_of_a_cell(world, work):
    """The outcomes that the kernel's record allows. A `*` stands for any cause."""
    expected, executions = work.kind.expected, world.executions(work)
    if not executions and work.was_asked_to_stop:
        return {"stopped"}
    if not executions:  # The page doesn't show whether a kernel died under a cell or just before.
        return {"stopped", "error kernel_died"} if work.is_disturbed else set()
    last, true = executions[-1], set()
    is_whole = work.mark("done").exists()
    if last.ending is None:  # Its reply may not have left the kernel.
        return {expected} if is_whole else set()
    if is_whole:
        true.add("ok" if expected == "ok" else "stopped timeout")
    if last.ending == "ended" and expected not in ("ok", "error kernel_died"):
        true.add(expected)
    if last.error and last.error != "KeyboardInterrupt":
        true.add("error")
    if last.ending == "died":
        true.add("error kernel_died")
    if last.ending == "died" and expected.startswith("error shell"):
        true.add(expected)  # The hooks may have told of it, with only the reply still to leave.
    if last.was_interrupted:
        true.add("stopped")
    return true


def _true_of_a_job(world, work):
    expected, true = work.kind.expected, set()
    if (work.was_asked_to_stop or world.interrupts > 1) and not work.is_alive:
        true.add("stopped *")
    if work.mark("done").exists():
        true.add("ok 0")
    elif work.lines("began") and expected != "ok 0":
        true.add("stopped *" if expected == "stopped timeout" else expected)
    elif work.lines("began") and not work.is_alive:
        true.add("error *")
    elif not work.lines("began"):
        true.add("error setup")
    return true


def check_batch(world, cells, result, keep_going):
    for cell, told in zip(cells, result.get("cells", ()), strict=False):
        if told["status"] == "notRun":
            assert not world.executions(cell), f"a false notRun: {cell.word} ran"
        elif told["status"] not in ("queued", "running"):
            check_result(world, cell, told)
    if result["status"] == "ok":
        for cell in cells:
            check_result(world, cell, {"status": "ok"})
    for cell, following in pairwise(cells):
        if world.executions(following):
            true = _true_of_a_cell(world, cell)
            may_go_on = "ok" in true or (keep_going and true != {"stopped"})
            assert may_go_on, f"a batch went on: after {cell.word}, which was {true}"


def _check_it_ran_as_at_home(world, work):
    if saw := work.lines("saw"):
        at_home = work.answers_at_home
        assert set(saw) & set(at_home), f"old code: {work.word} gave {saw}, and at home {at_home}"
        is_home = (world.project.here / "out" / work.word).exists()
        is_due = work.kind is PROJECT_CELL and not work.is_disturbed
        assert is_home or not is_due, f"a result isn't home: {work.word}"


def _check_the_machine_has_our_files(project):
    for name in NAMES:
        there = _read(project.there / name)
        may_stay = name in project.edited_there_last or name not in project.ours
        is_right = there == project.ours.get(name) or (there in project.theirs and may_stay)
        assert is_right, f"a stale file: {name} is {there}"
    for name, content in project.results.items():
        assert _read(project.there / name) == content, f"a result wasn't restored: {name}"


def _read(path):
    return path.read_bytes() if path.is_file() else None


def what_a_release_would_take(world):
    project = world.project
    results = {path.name for path in project.there.glob("out/w*")}
    jobs = [job.word for job in world.works if job.is_job and job.is_alive]
    return world.kernel.machines, results, jobs, checkpoints.newest_whole(world, project.there)


def check_release(world, before, result):
    machine, results, jobs, step = before
    if result["status"] == "requested" and not world.is_shaken:
        assert not world.kernel.has_machine, "a false release: the machine is still there"
    if result["status"] == "requested" and world.kernel.losses.get(machine) == "released":
        home = {path.name for path in world.project.here.glob("out/*")}
        assert results <= home, f"a release lost results: {results - home}"
        newest = checkpoints.newest_whole(world, world.project.here)
        assert newest >= step, f"a release lost a checkpoint: {step}, and home has {newest}"
        for job in (job for job in world.works if job.word in jobs):
            assert job.mark("go").exists(), f"a release ended a job: {job.word}"


def nothing_ran_twice(world):
    for work in world.works:
        assert world.times_begun(work) <= work.times_asked, f"it ran twice: {work.word}"


def no_job_was_cut_short(world):
    assert not world.cut_short, f"a machine went under a job: {world.cut_short}"


def no_machine_was_started_without_need(world):
    kernel = world.kernel
    for first in (each for each in kernel.executions if each.started_machine):
        machine = first.machine
        if machine in world.wanted_machines:
            continue
        assert machine in world.machines_for_a_look, f"a needless machine: {machine}"
        sources = (each.source for each in kernel.executions if each.machine == machine)
        is_gone = machine < kernel.machines or not kernel.has_machine
        is_unused = all(source.startswith("# colab-mcp") for source in sources)
        assert is_gone and is_unused, f"a stray machine: {machine} was not given back"  # noqa: PT018


def no_file_was_lost(world):
    project = world.project
    for name, content in (project.ours | project.results).items():
        assert _read(project.here / name) == content, f"a local file was changed: {name}"
    project.results = {f"out/{path.name}": _read(path) for path in project.here.glob("out/w*w")}
    there = {_read(path) for path in project.there.glob("**/*.txt*")}
    assert project.theirs <= there, f"an edit made there was lost: {project.theirs - there}"


AFTER_EACH_STEP = [
    nothing_ran_twice,
    no_job_was_cut_short,
    no_machine_was_started_without_need,
    no_file_was_lost,
    checkpoints.a_restore_gives_what_the_old_machine_had,
    checkpoints.the_only_whole_copy_is_never_destroyed,
]
