"""The decisions on results, with no disk and no machine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.domain import reconcile
from colab_mcp.domain.checkpoints import Listed, group, is_later_step
from colab_mcp.domain.project import Result
from colab_mcp.domain.reconcile import Synced
from colab_mcp.domain.wholeness import Span, first_saves, judge, outlives

VERSIONS = st.sampled_from([None, "a", "b", "c"])
KEEPING = [reconcile.PUSH, reconcile.FIRST_PUSH, reconcile.PULL, reconcile.PULL_CODE]


@given(VERSIONS, VERSIONS, VERSIONS, st.sampled_from(["up", "down"]), st.sampled_from(KEEPING))
def test_a_sync_destroys_only_a_version_that_both_ends_had(source, there, last, way, policy):
    known = {"f": Synced(last, way)} if last else {}
    plan = reconcile.reconcile(known, {"f": source}, {"f": there}, policy)
    if plan.actions["f"] in ("copy", "delete"):
        assert there in (None, last)
    assert plan.actions["f"] != "delete" or way == "up"
    assert all(synced.digest == source == there for synced in plan.synced.values())


def listing(names):
    """Written in this order, ten seconds apart."""
    return {name: Listed(name, 5000, n * 10**10) for n, name in enumerate(names.split(), 1)}


@pytest.mark.parametrize(
    ("names", "checkpoints"),
    [
        (
            "checkpoint-4/a checkpoint-4/global_step4/b checkpoint-8/a",
            ["checkpoint-4", "checkpoint-8"],
        ),
        ("epoch10_lr3/checkpoint-4/a 000100/b", ["epoch10_lr3/checkpoint-4", "000100"]),
        ("model_8.pt opt_8.pt G_9.pth D_9.pth vit_9.pth", ["model_8.pt", "D_9.pth", "vit_9.pth"]),
        ("model_epoch_8.pt optimizer_state_dict_epoch_8.pt", ["model_epoch_8.pt"]),
        ("8_net_G.pth 8_net_D.pth actor9.pt critic9.pt", ["8_net_D.pth", "actor9.pt"]),
        ("r/model.safetensors r/random_states_0.pkl s/model.pt s/opt.pt", ["r", "s"]),
        ("model_8.pt optim_8.pt best_8.pt", ["model_8.pt", "best_8.pt"]),
        ("v_0/epoch=1-step=50.ckpt v_0/last.ckpt", ["v_0/epoch=1-step=50.ckpt", "v_0/last.ckpt"]),
        ("f/model-00001-of-00002.safetensors f/model-00002-of-00002.safetensors", ["f"]),
        ("20270105/best.pt 20270105/last.pt", ["20270105/best.pt", "20270105"]),
        (
            "epoch50_lr3/epoch_1.pt epoch50_lr3/epoch_2.pt",
            [f"epoch50_lr3/epoch_{n}.pt" for n in "12"],
        ),
        ("step_9/model_step9.pt step_9/rng_0.pt", ["step_9"]),
        ("r/model.pt r/optimizer.pt r/model_best.pt", ["r", "r/model_best.pt"]),
        ("multirun/0/last.pt plot_1.png metrics.json", ["multirun/0/last.pt"]),
    ],
)
def test_trainers_names_are_grouped(names, checkpoints):
    assert [each.name for each in group(listing(names)) if each.series] == checkpoints


@pytest.mark.parametrize(
    ("names", "how", "states"),
    [
        ("step1/m step1/o step2/m", "running", "whole doubted"),
        ("step1/m step1/o step2/m", "badly", "whole part"),
        ("step1/m step1/o step2/m", "well", "whole whole"),
        ("step1/m step1/tokenizer step2/m step3/m", "running", "whole whole whole"),
        ("step1/m step1/tokenizer step2/m step3/m", "badly", "whole whole whole"),
        ("model_1.pt optim_1.pt model_2.pt", "badly", "whole part"),
        ("G_1.pth D_1.pth G_2.pth", "badly", "whole part"),
        ("checkpoint-1/model.safetensors checkpoint-1/training_args.bin", "running", "doubted"),
        ("dcp/__0_0.distcp", "badly", "part"),
        ("dcp/__0_0.distcp dcp/.metadata", "badly", "whole"),
    ],
)
def test_a_checkpoint_is_judged_by_the_one_before_and_by_how_its_job_ended(names, how, states):
    verdicts = judge(group(listing(names)), {}, [Span(0, 10**12, how)])
    assert [verdict.state for verdict in verdicts] == states.split()


def test_a_running_jobs_checkpoint_is_not_doubted_for_ever():
    groups = group(listing("step1/m step1/o step2/m"))
    assert judge(groups, {}, [Span(0, 10**12, "running")], {"step2"})[-1].state == "whole"


SECOND = 10**9


def states(files, how="running", ended=2**62, firsts=()):
    verdicts = judge(group(files), {}, [Span(0, ended, how)], (), firsts)
    return " ".join(verdict.state for verdict in verdicts)


def saved(seconds, size=5000, has_end=False):
    return Listed(f"{seconds} {size}", size, seconds * SECOND, has_end=has_end)


@pytest.mark.parametrize(
    ("names", "running", "cut"),
    [
        ("checkpoint-1/config.json", "doubted", "part"),
        ("step1/m step1/o", "doubted", "part"),
        ("model_1.pt", "doubted", "part"),
        ("last/model.pt", "doubted", "part"),
        ("last.pt", "whole", "part"),
        ("checkpoint-1/training_args.bin checkpoint-1/trainer_state.json", "whole", "whole"),
        ("metrics.csv", "whole", "whole"),
    ],
)
def test_a_first_checkpoint_is_whole_only_with_evidence(names, running, cut):
    files = listing(names)
    assert (states(files), states(files, "badly", 25 * SECOND)) == (running, cut)
    assert states(files, "badly", 99 * SECOND) == states(files, "well", 25 * SECOND) == "whole"


def test_a_first_checkpoint_of_one_file_is_whole_if_its_format_says_so():
    assert states({"last.pt": saved(1, has_end=True)}, "badly", 2 * SECOND) == "whole"


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (saved(50), "whole"),
        (saved(50, 4999), "part"),
        (saved(50, 6000), "part"),
        (saved(50, 4999, has_end=True), "whole"),
        (saved(10, 4999), "whole"),
    ],
)
def test_weights_that_a_failure_followed_need_their_end_or_their_usual_size(second, state):
    files = {"step1.pkl": saved(1), "step2.pkl": second}
    assert states(files, "badly", 51 * SECOND) == f"whole {state}"


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ({"model.pt": 1, "optimizer.pt": 2, "scheduler.pt": 3}, "doubted"),
        ({"model.pt": 11, "optimizer.pt": 2}, "doubted"),
        ({"model.pt": 21, "optimizer.pt": 12}, "doubted"),
        ({"model.pt": 21, "optimizer.pt": 22}, "whole"),
    ],
)
def test_a_checkpoint_that_is_saved_over_itself_is_compared_with_its_first_save(later, state):
    firsts = group({"model.pt": saved(1), "optimizer.pt": saved(2)})
    assert states({name: saved(at) for name, at in later.items()}, firsts=firsts) == state


def test_a_job_that_keeps_one_checkpoint_has_its_second_believed():
    spans, firsts, found = [Span(0, 2**62, "running")], [], []
    for at, names in enumerate(["step1/m", "step1/m step1/o", "step2/m", "step2/m step2/o"]):
        groups = group({name: saved(at // 2) for name in names.split()})
        verdicts = judge(groups, {}, spans, (), firsts)
        firsts = first_saves(firsts, groups, verdicts, spans)
        found.append(verdicts[0].state)
    assert found == ["doubted", "doubted", "doubted", "whole"]


@pytest.mark.parametrize(
    ("name", "is_a_step"),
    [
        *((name, True) for name in ("checkpoint-#", "model#.pt", "G_#.pth", "gpt2_ep#.pt", "#.pt")),
        *((name, False) for name in ("resnet#.pt", "fold_#.pt", "seed#_step#.pt", "last-v#.ckpt")),
        *((name, True) for name in ("weights.#-0.#.h5", "epoch=#-step=#-loss=0.#.ckpt")),
        *((name, True) for name in ("model-#.data-00000-of-00001", "checkpoint_#_#.pt")),
        *((name, False) for name in ("lr0.#_step#.pt", "bs_#_epoch_#.pt", "rank_#_#.pt")),
        *((name, False) for name in ("lr0.#-checkpoint-#", "lr_0.#.pt")),
    ],
)
def test_only_a_step_is_rotated_away(name, is_a_step):
    assert is_later_step(name.replace("#", "50"), name.replace("#", "18")) == is_a_step


@pytest.mark.parametrize(
    ("file", "how", "state"),
    [
        (saved(50, 4000), "badly", "part"),
        (saved(50, 4000, has_end=True), "badly", "whole"),
        (saved(50, 4000), "running", "whole"),
        (saved(50, 4000), "well", "whole"),
    ],
)
def test_a_table_that_a_failed_run_left_shorter_is_a_part(file, how, state):
    home = {"t.csv": Result("old", 5000, SECOND, "t.csv")}
    assert judge(group({"t.csv": file}), home, [Span(0, 999 * SECOND, how)])[0].state == state


@pytest.mark.parametrize(
    ("file", "written", "hows", "is_kept"),
    [
        (saved(50, 4000), 1, "running", True),
        (saved(50, 4000), 1, "badly", True),
        (saved(50, 4000), 1, "running well", True),
        (saved(50, 4000), 1, "well", False),
        (saved(50, 2000), 1, "well", True),
        (saved(50, 5000), 1, "badly", True),
        (saved(50, 9000), 1, "badly", True),
        (saved(50, 4000), 10.5, "running running", True),
        (saved(50, 4000), 20, "running", False),
        (saved(50, 5000), 1, "running", False),
        (saved(50, 4000, has_end=True), 1, "running", False),
    ],
)
def test_an_earlier_runs_longer_table_outlives_an_unproven_one(file, written, hows, is_kept):
    spans = [Span(n * SECOND, 999 * SECOND, how) for n, how in enumerate(hows.split(), 10)]
    (table,) = group({"t.csv": file})
    assert outlives(table, "t.csv", 5000, written * SECOND, spans) == is_kept


def test_empty_weights_are_no_checkpoint():
    assert states({"model.pkl": saved(1, 0)}, "badly", 99 * SECOND) == "part"


def test_another_setting_at_the_same_step_is_no_later_step():
    assert not is_later_step("out/epoch10_lr0.2.pt", "out/epoch10_lr0.1.pt")
