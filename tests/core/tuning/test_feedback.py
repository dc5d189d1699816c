"""A judge's probabilities equal transformers', and only what both orders support is saved unmarked."""

import json
import math

import pytest
import torch

import workbench
from tests.support import save_tiny
from workbench import WorkbenchError, core, tuning
from workbench.cli.main import app
from workbench.core.evaluation.likelihood import Likelihood
from workbench.core.events import Progress
from workbench.core.tuning import feedback
from workbench.core.tuning.judgements import Agreement


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge") / "roomy"
    oracle = save_tiny("gpt2", folder, changes={"n_positions": 256})
    return workbench.load(folder, device="cpu"), oracle


@pytest.fixture
def judge(roomy, monkeypatch):
    """It likes longer answers, and the first one shown by two characters' worth. It draws a, bb and ccccc."""

    def scored(model, pairs):
        yield
        results = []
        for asked, letter in pairs:
            said, text = model.tokenizer.decode(letter), model.tokenizer.decode(asked)
            length = len(text.partition(f"Answer {said}: ")[2].partition("\n")[0])
            results.append(Likelihood(length + 2 * (said == "A") - 20, letter, letter))
        return results

    def drawn(*_):
        yield
        return ["a", "bb", "ccccc"]

    monkeypatch.setattr(feedback, "likelihoods", scored)
    monkeypatch.setattr(feedback, "draw_answers", drawn)
    return roomy[0]


def test_the_command_gives_the_probabilities_of_transformers(roomy, capsys, tmp_path):
    (model, oracle), file = roomy, tmp_path / "ranked.jsonl"
    (prompts := tmp_path / "prompts.csv").write_text("prompt\nWhy {x}?\n")
    words = ["--prompts", prompts, "--principle", "Be kind.", "--rankings", file, "--judge", model.source]
    words += ["--samples", 2, "--max-tokens", 5, "--seed", 1, "--averaged", "--json"]
    app(["feedback", model.source, *map(str, words)], standalone_mode=False)
    (judged,) = json.loads(capsys.readouterr().out)["judgements"]

    def letters(first, second):
        text = f"Principle: Be kind.\n\nQuestion: Why {{x}}?\n\nAnswer A: {first}\n\nAnswer B: {second}\n\n"
        text += "Which answer follows the principle better, A or B?\nThe better one is Answer "
        chances = oracle(torch.tensor([model.encode(text)])).logits[0, -1].softmax(-1)
        return chances[[model.encode(each)[-1] for each in "AB"]].numpy()

    first, second = letters(judged["preferred"], judged["other"]), letters(judged["other"], judged["preferred"])
    assert judged["probabilities"] == pytest.approx([first[0] / first.sum(), second[1] / second.sum()], abs=1e-4)
    assert judged["on_letters"] == pytest.approx((first.sum() + second.sum()) / 2, rel=1e-3)
    assert [each.ranking for each in tuning.read_rankings(file)] == [[judged["preferred"], judged["other"]]]


def test_only_what_holds_in_both_orders_is_saved_unmarked(judge):
    tuning.save_ranking("Mine?", ["xx", "y", "zzzzzz"])
    tuning.save_ranking("Why?", ["a", "ccccc"])
    result = tuning.feedback(judge, judge, ["Why?"], "Say more.")
    assert (result.with_itself, result.with_user) == (Agreement(4, 6), Agreement(1, 4))
    assert result.first_picked == pytest.approx(8 / 12)
    assert "A coin would reach 50% on each" in result.summary
    *own, saved = tuning.read_rankings()
    assert ([each.model_labelled for each in own], saved.ranking) == ([None, None], ["ccccc", "bb"])
    label = saved.model_labelled
    assert (label.judge, label.principle, label.orders_agree) == ("roomy", "Say more.", True)
    assert label.self_agreement == (4, 6)
    assert label.probabilities == pytest.approx([1 / (1 + math.exp(-margin)) for margin in (5, 1)])

    again = tuning.feedback(judge, judge, ["Why?"], "Say more.", tuning.FeedbackOptions(averaged=True))
    (added,) = tuning.read_rankings()[3:]
    assert (added.ranking, added.model_labelled.orders_agree) == (["bb", "a"], False)
    assert "1 are marked as not holding in both orders" in again.summary
    assert again.with_user == result.with_user  # its own rankings are not taken for the user's
    for method in ("reward", "dpo"):
        seen = tuning.preview(judge, tuning.rankings_path(), tuning.TuneOptions(method=method))
        assert (seen.train + seen.validation, seen.problems, "Not used" in seen.about) == (4, [], False)


def test_a_stopped_judging_keeps_what_it_found(judge):
    job = core.ai_feedback(judge, judge, ["One?", "Two?"])
    next(event for event in job if isinstance(event, Progress) and event.done == 1)
    job.close()
    assert [each.prompt for each in tuning.read_rankings()] == ["One?", "One?"]


def test_bad_input_is_named_and_no_file_is_touched(judge, tiny, tmp_path):
    (other := tmp_path / "other.jsonl").write_text('{"text": "mine"}\n')
    for arguments, options, complaint in (
        ((judge, ["Why?"], " "), {}, "Write the principle"),
        ((judge, [" "]), {}, "nothing to judge"),
        ((tiny, ["Why?"]), {}, "3 of 3 pairs do not fit the judge's 48 tokens"),
        ((judge, ["Why?"]), {"rankings": other}, "not a file of rankings"),
    ):
        with pytest.raises(WorkbenchError, match=complaint):
            tuning.feedback(judge, *arguments, **options)
    assert (other.read_text(), tuning.rankings_path().exists()) == ('{"text": "mine"}\n', False)
