"""The logs of verl, OpenRLHF, ms-swift, AReaL and TRL's other trainers, and TensorBoard's event files."""

import math
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import as_csv, as_lines, curves_in, points, runs_in, write_file
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.tensor_pb2 import TensorProto

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.console import parse_console
from rollboard.backend.integrations.importers.output_folders import pack_folder
from rollboard.backend.integrations.importers.reading import column_names, read_runs

STEPS = (5, 10, 15)
LENGTH = "completions/mean_length"
EXPECTED = {
    "reward": [(5, 0.25), (10, 0.5), (15, 0.75)],
    "kl": [(5, 0.005), (10, 0.01), (15, 0.015)],
    "entropy": [(5, 0.5), (10, 0.5), (15, 0.5)],
    LENGTH: [(5, 105), (10, 110), (15, 115)],
}
# Settings and a model's reply, which look like metrics.
NOISE = "model,seed\n{'kl': 0.1, 'loss': 3}\nIn step 2, reward = 40 coins.\n"
RAY = "\x1b[36m(Runner pid=7)\x1b[0m "


def named(step, reward, kl, entropy, length):
    return {reward: step / 20, kl: step / 1000, entropy: 0.5, length: 100 + step}


def verl_row(step):
    own = named(step, "critic/score/mean", "actor/kl_loss", "actor/entropy", "response_length/mean")
    return {"critic/rewards/mean": -1.0, "actor/ppo_kl": 9.0, **own, "training/global_step": step}


VERL = [(0, {"val-core/sums/reward/mean@1": 0.125}), *((step, verl_row(step)) for step in STEPS)]


def verl_console(form="{}"):
    return NOISE + "".join(
        f"{RAY}step:{step} - {' - '.join(f'{k}:{form.format(v)}' for k, v in row.items())}\n{NOISE}"
        for step, row in VERL
    )


def openrlhf_console():
    lines = [
        f"{RAY}INFO 01-02 03:04:05 ppo_trainer.py:9] \N{SPARKLES} Global step {step}: "
        f"{named(step, 'reward', 'kl', 'entropy_loss', 'response_length') | {'return': 3.0, 'ppo_kl': 9.0}}\n"
        for step in STEPS
    ]
    evaluation = "Evaluation completed in 0:00:09, global_step 10, eval_metrics: {'eval_sums_pass1': 0.125}\n"
    return NOISE + "".join(lines) + evaluation


def swift_rows(step_key):
    def progress(step, speed):
        clock = {
            "elapsed_time": f"1h {step}m 3s",
            "remaining_time": "2d 1h 0m 0s",
            "percentage": f"{step}.00%",
        }
        return {step_key: f"{step}/100", **clock, "memory(GiB)": speed, "train_speed(s/it)": speed}

    rows = [named(step, "reward", "kl", "entropy/mean", LENGTH) | progress(step, 2.0) for step in STEPS]
    return [*rows, {"eval_reward": 0.125, **progress(15, 2.5)}]


def swift_lines(step_key):
    closing = {"last_model_checkpoint": "out/checkpoint-15", "best_metric": 0.1, "global_step": 15}
    return as_lines([*swift_rows(step_key), closing])


def swift_console(step_key):
    return "".join(f"Train:  1%|#  | 1/100 [00:04<01:00]{row}\n" for row in swift_rows(step_key))


def areal_row(step):
    own = named(
        step, "ppo_actor/task_reward/avg", "x", "ppo_actor/update/entropy/avg", "ppo_actor/seq_len/avg"
    )
    own["ppo_actor/seq_len/avg"] += 30
    others = {"rollout/reward": -1, "ppo_actor/update/approx_kl/avg": 9, "eval-rollout/reward": 0.125}
    return {**own, "ppo_actor/prompt_len/avg": 30, **others}


def areal_console():
    text = NOISE
    for step in STEPS:
        cells = [f" {name:36} │ {value: .4e} │" for name, value in areal_row(step).items()]
        table = "\n├──┼──┤\n".join(f"│{''.join(cells[n : n + 3])}" for n in range(0, len(cells), 3))
        text += f"20260102-03:04:05.678 StatsLogger INFO: Epoch 2/3 Step 1/4 Train step {step}/99 done.\n"
        text += f"StatsLogger INFO: Stats (1/2):\n╒══╤══╕\n{table}\n╘══╧══╛\n"
        text += (
            "StatsLogger INFO: Stats (2/2):\n╒══╤══╕\n│ ppo_actor/update/entropy/avg │ 7.0e+00 │\n╘══╧══╛\n"
        )
    return text


FORMS = {
    "verl": (verl_console(), 0),
    "verl with NumPy 2": (verl_console("np.float64({})"), 0),
    "verl's file logger": (as_lines({"step": step, "data": row} for step, row in VERL), 0),
    "OpenRLHF": (openrlhf_console(), 10),
    "ms-swift": (swift_lines("global_step/max_steps"), 15),
    "ms-swift's console": (swift_console("global_step/max_steps"), 15),
    "ms-swift as CSV": (as_csv(swift_rows("global_step/max_steps")), 15),
    "Megatron-SWIFT": (swift_lines("iteration"), 15),
    "Megatron-SWIFT's console": (swift_console("iteration"), 15),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_trainers_log_gives_the_standard_curves_at_its_own_steps(tmp_path, form):
    text, evaluated_at = FORMS[form]
    for content in (text, text.replace("\n", "\r\n").encode("utf-16")):
        found = curves_in(tmp_path, content)
        assert {name: found[name] for name in EXPECTED} == EXPECTED
        assert found["eval_reward"] == [(evaluated_at, 0.125)]


def test_areals_tables_are_read_and_its_kl_to_the_old_policy_is_not_taken_for_kl(tmp_path):
    (run,) = runs_in(tmp_path, areal_console())
    found = points(run)
    assert (run.format, "kl" in found, found["eval_reward"][0]) == ("AReaL console output", False, (5, 0.125))
    assert all(found[name] == EXPECTED[name] for name in ("reward", "entropy", LENGTH))


def test_a_note_says_which_name_was_taken_and_the_others_keep_theirs(tmp_path):
    (run,) = runs_in(tmp_path, verl_console())
    assert "reward from 'critic/score/mean'" in run.notes[0]
    assert points(run)["critic/rewards/mean"][0] == (5, -1)
    mapped = curves_in(tmp_path, verl_console(), reward="critic/rewards/mean")
    assert (mapped["reward"][0], mapped["critic/score/mean"]) == ((5, -1), EXPECTED["reward"])
    two = "step:1 - critic/score/mean:1 - val-core/a/reward/mean@1:1 - val-core/b/reward/mean@1:0"
    assert "eval_reward" not in curves_in(tmp_path, two)


def test_a_stream_is_read_as_a_trainers_from_its_first_line_on():
    rows = parse_console(verl_console().removeprefix(NOISE).splitlines())
    assert [row.cells["step"] for row in rows] == [0, *STEPS]


def test_swifts_clock_is_read_in_seconds(tmp_path):
    for text in (swift_lines("iteration"), swift_console("iteration")):
        assert curves_in(tmp_path, text)["elapsed_seconds"] == [(5, 3903), (10, 4203), (15, 4503)]


def test_megatrons_own_lines_and_its_evaluations_without_a_step(tmp_path):
    printed = "".join(
        f" [2026-01-02 03:04:05] iteration {step:8}/{100:8} | consumed samples: {step * 8:12} | elapsed time "
        f"per iteration (ms): 1500.0 | learning rate: 1.000000E-05 | lm loss: {step:.6E} | grad norm: 0.5 |\n"
        for step in (5, 10)
    )
    printed += (
        " validation loss at iteration 10 | lm loss value: 2.000000E+00 | lm loss PPL: 7.389056E+00 |\n"
    )
    rows = [
        {"loss": n, "elapsed_time_per_iteration": 1.5, "global_step/max_steps": f"{n}/100"} for n in (5, 10)
    ]
    for text in (printed, as_lines([*rows, {"eval_loss": 2.0}])):
        found = curves_in(tmp_path, text)
        assert (found["loss"], found["eval_loss"]) == ([(5, 5), (10, 10)], [(10, 2)])
        assert found["step_time"] == [(5, 1.5), (10, 1.5)]


def test_trls_ppo_counts_episodes_which_are_not_steps(tmp_path):
    text = "".join(
        f"{{'eps': 2, 'objective/kl': 1.5, 'objective/entropy': 80.0, 'objective/rlhf_reward': -1.0, "
        f"'objective/scores': {n / 4}, 'policy/entropy_avg': 0.5, 'episode': {64 * n}}}\n"
        for n in (1, 2)
    )
    found = curves_in(tmp_path, text)
    assert (found["reward"], found["entropy"][0]) == ([(1, 0.25), (2, 0.5)], (1, 0.5))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Wall time,Step,Value\n1.5,5,0.1\n", "Candidates: 'Value'. "),
        ("step,loss,judge_score,judge_score_std,gpu\n1,1,1,1,1\n", "Candidates: 'judge_score'. "),
        ("step,loss,points\n1,1,1\n", "Candidates: 'points'. "),
        ("step,loss,rewards/margins,logps/chosen\n1,1,1,1\n", "Candidates: 'rewards/margins'. "),
        ("step,loss,epoch,mean_token_accuracy\n1,1,1,1\n", "as in supervised fine-tuning"),
    ],
)
def test_a_log_without_a_reward_says_so_and_offers_candidates(tmp_path, text, note):
    (run,) = runs_in(tmp_path, text)
    assert run.notes[-1].startswith("No reward was found") and note in run.notes[-1]
    for candidate in re.findall("'(.+)'", note):
        assert "reward" in curves_in(tmp_path, text, reward=candidate)


def test_nested_and_long_metrics_are_offered_for_mapping(tmp_path):
    assert "a/b" in column_names(write_file(tmp_path, as_lines([{"step": n, "a": {"b": 1}} for n in (1, 2)])))
    assert "points" in column_names(write_file(tmp_path, "step,key,value\n1,points,2\n"))


def write_events(folder, rows, suffix=""):
    """Write an event file of (step, scalars) pairs, with some text among them, and return its path."""
    with SummaryWriter(str(folder), filename_suffix=suffix) as writer:
        for step, row in rows:
            writer.add_text("sample", "reward: 99", step)
            for tag, value in row.items():
                writer.add_scalar(tag, value, step)
    return max(folder.iterdir())


def test_an_event_file_gives_its_scalars_without_the_closing_summary(tmp_path):
    rows = [
        (step, named(step, *(f"train/{name}" for name in EXPECTED)) | {"train/loss": 1}) for step in STEPS
    ]
    closing = (15, {"train/train_runtime": 9, "train/train_loss": 7, "eval/loss": 2})
    path = write_events(tmp_path / "a", [*rows, closing, (800, {"lm loss vs samples": 1})])
    expected = EXPECTED | {"loss": [(step, 1) for step in STEPS], "eval_loss": [(15, 2)]}
    assert curves_in(tmp_path, path.read_bytes()) == expected
    found = curves_in(tmp_path, write_events(tmp_path / "b", VERL).read_bytes())
    assert {name: found[name] for name in EXPECTED} == EXPECTED


def test_scalars_written_as_tensors_are_read(tmp_path):
    tensors = [TensorProto(dtype=1, float_val=[0.1]), TensorProto(dtype=1, tensor_content=b"\0\0\xc0\x7f")]
    with SummaryWriter(str(tmp_path / "a")) as writer:
        for step, tensor in enumerate(tensors):
            writer.file_writer.add_summary(Summary(value=[Summary.Value(tag="reward", tensor=tensor)]), step)
    first, second = curves_in(tmp_path, max((tmp_path / "a").iterdir()).read_bytes())["reward"]
    assert first == (0, 0.1) and math.isnan(second[1])


def test_an_event_file_that_is_cut_short_is_read_and_a_damaged_one_refused(tmp_path):
    content = write_events(tmp_path / "a", [(step, {"reward": 0.5}) for step in STEPS]).read_bytes()
    (run,) = runs_in(tmp_path, content[:-3])
    assert points(run) == {"reward": [(5, 0.5), (10, 0.5)]} and "ends within a record" in run.notes[0]
    for place in range(12, len(content)):
        with pytest.raises(BadInput, match="is damaged"):
            runs_in(tmp_path, content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
    with pytest.raises(BadInput, match="no scalars"):
        runs_in(tmp_path, write_events(tmp_path / "b", [(1, {})]).read_bytes())


def test_each_folder_of_event_files_is_a_run_and_a_resume_writes_over_its_steps(tmp_path):
    write_events(tmp_path / "logs/a", [(step, {"reward": 0}) for step in (1, 2)], ".0")
    write_events(tmp_path / "logs/a", [(step, {"reward": 1}) for step in (2, 3)], ".1")
    write_events(tmp_path / "logs/b", [(1, {"reward": 2})])
    write_events(tmp_path / "logs/empty", [])
    with (tmp_path / "logs.zip").open("wb") as file:
        pack_folder(tmp_path / "logs", file)
    a, b = read_runs(tmp_path / "logs.zip", {})
    assert (a.label, points(a), b.label) == ("a", {"reward": [(1, 0), (2, 1), (3, 1)]}, "b")
    assert "The newest is kept" in a.notes[0]


@settings(max_examples=300)
@given(
    st.sampled_from([areal_console(), *(text for text, _ in FORMS.values())]),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from([*"\n│:-/9'{}", "nan", ""])),
        max_size=4,
    ),
)
def test_a_damaged_log_is_read_or_refused_and_never_crashes(tmp_path_factory, text, edits):
    for share, length, piece in edits:
        place = int(share * len(text))
        text = text[:place] + piece + text[place + length :]
    with suppress(BadInput):
        assert all(run.curves or run.episodes for run in runs_in(tmp_path_factory.getbasetemp(), text))
