"""The two oracles about checkpoints, judged by what the trainer says that it wrote."""

import json

from tests.simulation import trainer


def a_restore_gives_what_the_old_machine_had(world):
    whole = _whole_checkpoints(world)
    for job in world.trainings():
        for restored in map(json.loads, job.lines("restored")):
            found = restored["checkpoints"]
            for step, files in found.items():
                assert [step, files] in whole, f"a broken checkpoint was restored: {step} {files}"
            newest = max(map(int, found), default=0)
            # Nothing shows that a run's first is whole, until the run has gone on.
            is_unproven = not found and job.resumes_from in _first_steps(world)
            is_restored = newest >= job.resumes_from or is_unproven
            assert is_restored, f"a checkpoint wasn't restored: {job.resumes_from}"
            assert restored["weights"] in {None, *_whole_weights(world)}, "a stump was restored"
            links = [None, *(f"checkpoint-{step}" for step in found)]
            assert restored["last"] in links, f"a restored link leads nowhere: {restored['last']}"


def the_only_whole_copy_is_never_destroyed(world):
    project, newest = world.project, newest_whole(world, world.project.here)
    assert newest >= project.best_step, f"a checkpoint at home was destroyed: {project.best_step}"
    project.best_step = newest
    weights = project.here / "out/training/weights.pt"
    # A new machine's file may still be on its way, with the old one set aside for it.
    copies = [weights] if weights.exists() else weights.parent.glob("weights.pt.colab-earlier-*")
    is_whole = any(trainer.digest(each) in _whole_weights(world) for each in copies)
    assert is_whole or not project.had_whole_weights, "a stump replaced the weights at home"
    project.had_whole_weights = is_whole


def _whole_checkpoints(world):
    written = (json.loads(line) for job in world.trainings() for line in job.lines("wrote"))
    return [[step, files] for step, files in written if len(files) == len(trainer.FILES)]


def _first_steps(world):
    return {int(line) for job in world.trainings() for line in job.lines("first")}


def newest_written(job):
    return int(json.loads(job.lines("wrote")[-1])[0])


def newest_whole(world, root):
    try:
        found = trainer.describe(root / "out/training")
    except FileNotFoundError:  # It is being rotated.
        return newest_whole(world, root)
    whole = _whole_checkpoints(world)
    return max((int(step) for step, files in found.items() if [step, files] in whole), default=0)


def _whole_weights(world):
    return {json.loads(line) for job in world.trainings() for line in job.lines("weights")}
