"""The path on a user's own files. Its defaults on the fact world are run by the lesson's test."""

import json
import math

import pytest

import workbench
from workbench import WorkbenchError, core, tuning
from workbench.core.events import drain
from workbench.core.training.recipe import Metrics
from workbench.core.training.run_folder import RunFolder
from workbench.core.tuning.fact_feedback import SHORT, WHOLE, WRONG, win_rate
from workbench.core.tuning.fact_records import question_of


def own_files(folder):
    records = [{"prompt": f"q{n}", "response": "yes", "ranking": ["yes", "so", "no"]} for n in range(6)]
    (folder / "shown.json").write_text(json.dumps([{"prompt": x["prompt"], "response": "yes"} for x in records]))
    (folder / "ranked.json").write_text(json.dumps([{"prompt": x["prompt"], "ranking": x["ranking"]} for x in records]))
    return {"demonstrations": str(folder / "shown.json"), "rankings": str(folder / "ranked.json")}


def test_a_stopped_path_goes_on_and_each_stage_takes_the_last_ones_result(tiny, tmp_path):
    out, options = tmp_path / "path", tuning.AssistantOptions(steps=2, **own_files(tmp_path))
    job = core.assistant(tiny, out, options)
    next(event for event in job if isinstance(event, Metrics))
    job.close()
    events = []
    made = drain(core.assistant(tiny, out, options), events.append)
    assert [each.step for each in events if isinstance(each, Metrics)] == [2, 1, 2, 1, 2]
    reward, ppo = (RunFolder(out / each).recipe() for each in ("reward", "ppo"))
    assert (reward.base, ppo.base, ppo.tuning["reward"]) == tuple(str(out / x) for x in ("sft", "sft", "reward"))
    assert made.report == tuning.read_report(out)
    assert (made.report.results["sft"].kl, made.report.results["ppo"].preferred) == (0, None)

    (ranking,) = made.report.rankings
    asked = ranking.prompt.removeprefix("Q: ").removesuffix("\nA:")
    expected = tuning.judge(workbench.load(out / "reward"), [asked, "yes", "so", "no"])
    assert {each.text: each.reward for each in ranking.answers} == pytest.approx(expected, abs=1e-4)
    with pytest.raises(WorkbenchError, match="began with another"):
        tuning.assistant(tiny, out, tuning.AssistantOptions(seed=1))


def test_on_an_accelerator_in_bf16(cuda, tiny_folder, tmp_path):
    options = tuning.AssistantOptions(steps=1, kl_penalty=False, **own_files(tmp_path))
    made = tuning.assistant(workbench.load(tiny_folder), tmp_path / "path", options, dtype="bf16")
    assert made.model.network.device.type == "cuda"
    assert math.isfinite(made.report.results["ppo-no-penalty"].reward)


def test_a_bad_file_fails_before_any_work(tiny, tmp_path):
    files = own_files(tmp_path)
    with pytest.raises(WorkbenchError, match="both demonstrations and rankings"):
        tuning.AssistantOptions(rankings=files["rankings"])
    with pytest.raises(WorkbenchError, match=r"shown\.json"):
        tuning.assistant(
            tiny, tmp_path / "path", tuning.AssistantOptions(**dict.fromkeys(files, files["demonstrations"]))
        )
    assert not (tmp_path / "path").exists()


def test_a_tie_counts_half():
    assert win_rate([WHOLE, WRONG], [WHOLE, SHORT]) == (0.5 + 1 + 0 + 0) / 4


def test_the_questions_are_about_the_models_own_people(tmp_path):
    base = workbench.train("facts", tmp_path / "base", seed=3, steps=1, device="cpu")
    made = tuning.assistant(base.model, tmp_path / "path", tuning.AssistantOptions(steps=1, until=1))
    records = map(json.loads, (made.folder / "demonstrations.jsonl").read_bytes().splitlines())
    own = {(question_of(fact), f"{fact.answer}.") for fact in RunFolder(base.folder).facts()}
    assert {(each["prompt"], each["response"].split()[-1]) for each in records} <= own
