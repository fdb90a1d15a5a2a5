"""The sweep times only settings that are right, and only a GPU's times reach the tables."""

import json
import math

import pytest
import torch

from benchmarks.gpu_check import sweep
from benchmarks.gpu_check.adopting import adopt
from benchmarks.gpu_check.sweep_targets import Target, all_targets
from meshseg_kernels import dispatch, tuning
from meshseg_kernels.self_test import Example

CPU = torch.device("cpu")
RIGHT, SLOW, WRONG, WRONG_GRADIENT, CRASHES = ({"variant": number} for number in range(5))


def doubled(x, backend=None):
    setting = RIGHT if backend else tuning.setting("toy", CPU)
    if setting == CRASHES:
        raise RuntimeError("out of shared memory")
    return 3 * x if setting == WRONG else x + (x.detach() if setting == WRONG_GRADIENT else x)


TOY = Target(
    "toy", [], lambda *_: Example("toy", doubled, (torch.ones(3).requires_grad_(),)), "both"
)


@pytest.mark.parametrize("steps", [(sweep.check, sweep.measure), (sweep.measure,)])
def test_wrong_and_crashing_settings_are_never_timed(monkeypatch, steps):
    times = {str(SLOW): 2.0, str(RIGHT): 1.0}
    monkeypatch.setattr(sweep, "device_seconds", lambda *_: times[str(tuning.setting("toy", CPU))])
    trials = [{"setting": s} for s in (SLOW, WRONG, CRASHES, WRONG_GRADIENT, RIGHT)]
    for step in steps:
        step(TOY, trials, CPU, math.inf)
    assert [trial.get("seconds") for trial in trials] == [2.0, None, None, None, 1.0]
    assert all("is off by" in trials[index]["rejected"] for index in (1, 3))
    assert trials[2]["rejected"] == "RuntimeError: out of shared memory"
    assert sweep.best(trials) == RIGHT


def test_nothing_starts_after_the_deadline():
    trials = [{"setting": RIGHT}, {"setting": SLOW}]
    sweep.measure(TOY, trials, CPU, deadline=0)
    assert [trial["rejected"] for trial in trials] == [sweep.NO_TIME] * 2
    assert sweep.best(trials) is None


def test_a_gain_within_noise_keeps_the_shipped_setting():
    trials = [{"setting": SLOW, "seconds": 1.0}, {"setting": RIGHT, "seconds": 0.99}]
    assert sweep.best(trials) == SLOW


def test_the_tables_and_the_sweep_name_the_same_entries_and_fields():
    portable, targets = tuning.table(0), all_targets(CPU)
    assert set(targets) == {name for name in portable if "float32" not in name}
    for name, target in targets.items():
        assert all(candidate.keys() == portable[name].keys() for candidate in target.candidates)
    for path in tuning.FOLDER.glob("sm_*.json"):
        for name, entry in json.loads(path.read_text()).items():
            assert entry["setting"].keys() == portable[name].keys(), (path, name)


@pytest.mark.triton
def test_a_rehearsal_runs_the_real_kernels_and_gives_no_winner(device):
    if device.type == "cuda" or not dispatch.use_gpu_kernels(device):
        pytest.skip("a rehearsal runs the GPU kernels on the CPU")
    for name in ("scan/half", "rms_norm/backward"):
        target = all_targets(device)[name]
        trials = [{"setting": target.candidates[-1]}]
        sweep.check(target, trials, device, math.inf)
        sweep.measure(target, trials, device, math.inf)
        assert trials == [{"setting": target.candidates[-1], "spills": 0, "seconds": None}]
        assert sweep.best(trials) is None


def results_file(folder, rehearsal=False, architecture=89):
    entries = {"new": {"best": RIGHT}, "untimed": {"best": None}}
    report = {"architecture": architecture, "timed_on": "a GPU", "entries": entries}
    results = {"environment": {"rehearsal": rehearsal}, "parts": {"sweep": {"sweep": report}}}
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "results.json"


def test_adopted_settings_reach_their_architecture_alone(tmp_path, monkeypatch):
    old = {name: {"setting": WRONG} for name in ("new", "untimed", "other")}
    (tmp_path / "portable.json").write_text(json.dumps(old))
    (tmp_path / "sm_89.json").write_text(json.dumps({"untimed": {"setting": SLOW}}))
    adopt(results_file(tmp_path), tmp_path)
    monkeypatch.setattr(tuning, "FOLDER", tmp_path)
    assert tuning.table.__wrapped__(89) == {"new": RIGHT, "untimed": SLOW, "other": WRONG}
    assert tuning.table.__wrapped__(90) == dict.fromkeys(old, WRONG)


@pytest.mark.parametrize("sign", [{"rehearsal": True}, {"architecture": None}])
def test_a_rehearsal_cannot_be_adopted(tmp_path, sign):
    with pytest.raises(ValueError, match="rehearsal"):
        adopt(results_file(tmp_path, **sign), tmp_path)
    assert not list(tmp_path.glob("sm_*"))
