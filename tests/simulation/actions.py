"""What the agent and its user do. Each action gets the world, the agent and its step's dice."""

import asyncio
import contextlib
import time

from tests.simulation import checkpoints, oracles, unattended, work
from tests.simulation.work import CELLS, JOBS

ACTIONS = {}


def action(weight):
    def register(function):
        function.weight = weight
        ACTIONS[function.__name__] = function
        return function

    return register


def any_cell(world, dice, *, has_limit=True):
    kinds = [kind for kind in CELLS.values() if has_limit or not kind.limit]
    return world.new_work("run_code", dice.choice(kinds))


@action(10)
async def run_a_cell(world, agent, dice):
    cell = any_cell(world, dice)
    await agent.start(cell, wait=dice.choice([0, 5, 5]))
    await agent.finish(cell)


@action(2)
async def run_cells_at_once(world, agent, dice):
    await asyncio.gather(*(agent.run(any_cell(world, dice)) for _ in range(3)))


@action(3)
async def run_a_cell_twice(world, agent, dice):
    """The second run must not be judged by what the first left in the page."""
    first, second = (any_cell(world, dice, has_limit=False) for _ in range(2))
    world.open_works.remove(second)
    await agent.run(first)
    cell = world.notebook.cell(first.run_id)
    if cell and not world.kernel.is_busy:
        await agent.call("update_cell", cellId=cell.id, content=second.code)
        if cell.source == second.code:
            second.is_disturbed |= world.is_shaken
            await _run_existing(world, agent, second, cell)


@action(2)
async def join_the_users_cell(world, agent, dice):
    joined = world.new_work("run_code", dice.choice([CELLS["slow"], CELLS["dies"]]))
    joined.is_disturbed |= not world.kernel.executions  # The kernel has no hooks yet.
    world.want_a_machine()
    cell = world.notebook.append(joined.code)
    running = world.notebook.spawn(world.notebook.execute(cell))
    while not (cell.outputs or running.done()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await agent.be_paired()
    calls = len(world.notebook.calls)
    joining = asyncio.create_task(_run_existing(world, agent, joined, cell))
    # If the user's run ends before the bridge has looked, the agent has asked for a second one.
    await running
    joined.times_asked += len(world.notebook.calls) < calls + 2 or joined.is_disturbed
    await joining


async def _run_existing(world, agent, piece, cell):
    piece.run_id = cell.id
    if piece not in world.open_works:
        world.open_works.append(piece)
    result = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=5)
    if result["status"] in ("cancelled", "cut off"):  # The id may still name the earlier run.
        world.open_works.remove(piece)
        return
    agent.hear(piece, result)
    await agent.finish(piece)


@action(3)
async def run_a_batch(world, agent, dice):
    cells = [any_cell(world, dice, has_limit=False) for _ in range(3)]
    await _run_batch(world, agent, cells, keep_going=dice.random() < 0.3)


async def _run_batch(world, agent, cells, *, keep_going):
    for cell in cells:
        cell.run_id = world.notebook.append(cell.code).id
    ends = {"fromCellId": cells[0].run_id, "toCellId": cells[-1].run_id}
    result = await agent.call("run_cells", **ends, keepGoing=keep_going, waitSeconds=5)
    oracles.check_batch(world, cells, await agent.follow(result), keep_going)
    for cell in cells:
        world.open_works.remove(cell)


@action(3)
async def run_a_job(world, agent, dice):
    await agent.run(world.new_work("start_job", dice.choice(list(JOBS.values()))))


@action(2)
async def leave_a_job_running(world, agent, dice):
    await agent.start(world.new_work("start_job", work.LONG_JOB), wait=0.5)


@action(2)
async def wait_for_everything(world, agent, dice):
    await agent.finish_all()


@action(2)
async def stop_a_job(world, agent, dice):
    job = world.new_work("start_job", work.LONG_JOB)
    await agent.start(job, wait=dice.choice([0, 0.5]))
    if job in world.open_works and job.run_id:
        job.was_asked_to_stop = True
        result = await agent.call("stop_run", runId=job.run_id)
        if result["status"] != "refused":
            agent.hear(job, result)
    await agent.finish(job)


@action(1)
async def stop_a_queued_cell(world, agent, dice):
    first, second = (world.new_work("run_code", CELLS["slow"]) for _ in range(2))
    await agent.start(first, wait=0)
    await agent.start(second, wait=0)
    if second.run_id:
        second.was_asked_to_stop = True
        await agent.call("stop_run", runId=second.run_id)
    await agent.finish(first)
    await agent.finish(second)


@action(6)
async def edit_and_run_the_project(world, agent, dice):
    if not await agent.be_linked():
        return
    for edit in dice.sample(world.project.EDITS, dice.randint(0, 3)):
        world.tell(edit.__name__)
        edit(world.project, dice)
    tool, kind = dice.choice([("run_code", work.PROJECT_CELL), ("start_job", work.PROJECT_JOB)])
    await agent.run(world.new_work(tool, kind))


@action(1)
async def give_up_then_edit_and_repeat(world, agent, dice):
    """The same call on new code is a new request, and must not get the old run's result."""
    if not await agent.be_linked():
        return
    job = world.new_work("start_job", work.SLOW_PROJECT_JOB)
    first = asyncio.create_task(agent.call(job.tool, **job.arguments, waitSeconds=5))
    while not (job.lines("saw") or first.done()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await agent.give_up()
    await first
    world.project.edit_code(dice)
    job.times_asked, job.answers_at_home = 2, [world.project.answer]
    await agent.be_paired()
    job.is_disturbed |= not await agent.be_linked()
    result = await agent.call(job.tool, **job.arguments, waitSeconds=5)
    if result["status"] == "refused":  # The bridge may first say that the earlier one runs.
        await agent.start(job)
    else:
        agent.hear(job, result)
    await agent.finish(job)


@action(3)
async def train(world, agent, dice):
    if job := await _start_training(world, agent):
        await agent.finish(job)


@action(2)
async def lose_a_training_and_resume(world, agent, dice):
    """It is stopped, or not, at any moment of its saves and pulls. Then the machine goes."""

    async def lose(job):
        await asyncio.sleep(dice.random() * 2)
        if job.run_id and dice.random() < 0.5:
            job.was_asked_to_stop = True
            await agent.call("stop_run", runId=job.run_id)
        checkpoints.the_only_whole_copy_is_never_destroyed(world)
        await world.kernel.replace_machine()

    if job := await _start_training(world, agent):
        await asyncio.gather(agent.finish(job), lose(job))
        await train(world, agent, dice)


@action(3)
async def walk_away_from_a_training(world, agent, dice):
    await agent.finish_all()
    await agent.run(greeting := world.new_work("run_code", CELLS["prints"]))
    if not await agent.be_linked() or any(job.is_alive for job in world.trainings()):
        return
    kernel, faults = world.kernel, world.faults_begun
    is_calm = not world.faults_at_work and greeting.mark("done").exists()
    job = world.new_work(
        "start_job", work.LONG_TRAINING if kernel.switches.idle_seconds else work.TRAINING
    )
    job.is_disturbed = not is_calm
    job.restarts_left, job.resumes_from = dice.randrange(3), world.project.best_step
    job.options = {"restarts": job.restarts_left, "releaseWhenDone": dice.random() < 0.5}
    earlier = len(kernel.losses)
    await unattended.leave_alone(world, agent, job, dice)
    if is_calm and world.faults_begun == faults:
        losses = list(kernel.losses.values())[earlier:].count("replaced")
        await unattended.check_what_was_left(world, agent, job, losses)
    await agent.finish(job)


async def _start_training(world, agent):
    """One trainer at a time, since two would rotate each other's checkpoints."""
    if not await agent.be_linked() or any(job.is_alive for job in world.trainings()):
        return None
    job = world.new_work("start_job", work.TRAINING)
    job.resumes_from = world.project.best_step
    await agent.start(job, wait=0.3)
    return job


@action(1)
async def sync(world, agent, dice):
    if world.is_linked:
        await agent.follow(await agent.call("sync_project", waitSeconds=5))


@action(1)
async def look_at_the_notebook(world, agent, dice):
    await agent.call("get_status")
    await agent.call("get_cells", includeOutputs=True)
    for piece in world.works[-2:]:
        if piece.run_id:
            await agent.call("read_cell", cellId=piece.run_id, part="outputs")


@action(1)
async def look_at_the_machine(world, agent, dice):
    await agent.call(dice.choice(["get_runtime_info", "get_variables"]))


@action(1)
async def restart_by_tool(world, agent, dice):
    world.disturb()
    await agent.call("restart_kernel")


@action(2)
async def release_by_tool(world, agent, dice):
    if dice.random() < 0.7:
        await agent.finish_all()
    if dice.random() < 0.3 and world.project.there.is_dir():
        await _release_over_a_file(world, agent)
    before = oracles.what_a_release_would_take(world)
    result = await agent.call("release_runtime")
    oracles.check_release(world, before, result)
    await _after_a_release(world, agent)


async def _release_over_a_file(world, agent):
    """One that `pull` doesn't cover must hold the first call back."""
    machine, file = world.kernel.machines, world.project.there / f"left{time.time_ns()}.csv"
    with contextlib.suppress(FileNotFoundError):  # A fault may take the machine at any moment.
        file.write_text("1")
    is_at_stake = file.exists() and not world.is_released
    result = await agent.call("release_runtime")
    is_taken = result["status"] == "requested" and world.kernel.losses.get(machine) == "released"
    assert not (is_taken and is_at_stake), "a release took a file with no word"
    file.unlink(missing_ok=True)


@action(2)
async def release_from_a_cell(world, agent, dice):
    if dice.random() < 0.7:
        await agent.finish_all()
    cell = world.new_work("run_code", dice.choice(work.RELEASES))
    cell.is_disturbed = True
    if dice.random() < 0.5:
        await agent.run(cell)
    else:
        after = world.new_work("run_code", CELLS["prints"])
        await _run_batch(world, agent, [cell, after], keep_going=False)
    await _after_a_release(world, agent)


async def _after_a_release(world, agent):
    """None of this may start a machine."""
    await asyncio.sleep(world.kernel.switches.release_delay + 0.1)
    if world.is_released:
        await agent.finish_all()
        await agent.call("get_status")
