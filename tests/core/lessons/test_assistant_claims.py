"""The lesson on assistants, against the path with its defaults."""

import json

import pytest

from tests.core.lessons.test_claims import Text
from workbench import tuning
from workbench.core.text.fact_world import invent_facts


def test_assistant(fact_run, tmp_path):
    def records(name):
        return list(map(json.loads, (tmp_path / "path" / f"{name}.jsonl").read_bytes().splitlines()))

    with Text("assistant") as text:
        assert (text.views["path"].model, text.views["loose"].states["Tune"]["kl_penalty"]) == ("facts", False)
        made = tuning.assistant(fact_run.model, tmp_path / "path")
        base, shown, reinforced = made.report.results.values()

        held_out = {each["prompt"] for each in records("rankings-held-out")}
        assert not held_out & {each["prompt"] for each in records("demonstrations") + records("rankings")}
        text.says(f"about {len({x.subject for x in invent_facts()})} invented", f"keep {len(held_out)} questions")
        sentences = [" " in each["response"] for each in records("demonstrations")]
        assert 3 * sum(sentences) == len(sentences)
        text.says("One in three is a whole sentence", "50% means no better")

        assert base.right == 0 < 0.6 < shown.right
        assert made.report.agreement > 0.95
        assert reinforced.preferred > 0.55
        assert abs(reinforced.right - shown.right) < 0.15
        assert reinforced.reward > shown.reward + 0.5


@pytest.mark.slow
def test_without_the_penalty_the_reward_is_hacked(fact_run, tmp_path):
    made = tuning.assistant(fact_run.model, tmp_path / "path", tuning.AssistantOptions(kl_penalty=False))
    _, shown, hacked = made.report.results.values()
    assert hacked.reward > shown.reward + 0.5
    assert hacked.kl > 3
    assert hacked.right < shown.right - 0.25
