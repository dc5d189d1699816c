"""Every figure in a shipped lesson, measured on the view that the lesson links to."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import workbench
from workbench import circuits, editing, inspection, lessons, sampling, training
from workbench.core.text import bpe_lesson
from workbench.core.text.task_sets import HELD_OUT, MODULUS, TRAINED_ON, Problem, read_problems
from workbench.core.training.run_folder import RunFolder

NAMES = r"GPT-2|L\d+\.H\d+|\(view:[\w-]+\)|(?<=[.:] )\d\. "  # digits that are not figures


class Text:
    """Each claim that holds is struck out, and no figure may be left at the end."""

    def __init__(self, name):
        self.lesson = lessons.read(name)
        self.views, self.left = self.lesson.page.views, " ".join(self.lesson.text.partition("```view")[0].split())

    def says(self, *claims):
        for claim in claims:
            assert claim in self.left
            self.left = self.left.replace(claim, "", 1)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not re.findall(r".{0,30}\d.{0,10}", re.sub(NAMES, "", self.left))


@pytest.fixture(scope="module")
def gpt2():
    return workbench.load("gpt2", device="cpu")


def chances(model, prompt, **options):
    shown = sampling.distribution(model, prompt, sampling.SampleOptions(**options))
    return {x.label[1:]: chance for x, chance in zip(shown.candidates, shown.chances, strict=True) if x.label[0] == "·"}


def best(model, prompt):
    return next(iter(chances(model, prompt)))


def test_every_lesson_has_its_claims_tested():
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("*claims.py"))
    assert [name for name in lessons.shipped() if f'Text("{name}")' not in tests] == []


def test_tokens():
    encode = (tokenizer := workbench.load_tokenizer("gpt2")).encode
    with Text("tokens") as text:
        shown = {name: view.states["Tokens"].get("text", "") for name, view in text.views.items()}
        text.says(f"sentence has {len(encode(shown['cat']))} of them", f"“·cat” is {encode(shown['cat'])[1]}")
        text.says(
            f"has {tokenizer.vocab_size:,} entries", f"“hippopotamus” takes {len(encode(' hippopotamus'))} tokens"
        )
        assert len(encode(" strawberry")) == 1
        text.says(f"with a capital, it is {len(encode(shown['berry'].splitlines()[1]))} tokens")
        (left, right), count = bpe_lesson.learn(bpe_lesson.CLASSIC)[0].pairs[0]
        text.says(f"“{left}” and “{right}”, seen {count} times")
        english, swahili = (len(encode(line)) for line in shown["greetings"].splitlines())
        text.says(f"one takes {english} tokens, and the Swahili one takes {swahili}")


def test_next_token(gpt2):
    with Text("next-token") as text:
        prompt, config = text.views["kitchen"].prompt, gpt2.network.config
        text.says("“fridge” {fridge:.0%} and “door” {door:.0%}".format(**chances(gpt2, prompt)))
        text.says(f"a list has {config.width} numbers", f"GPT-2 has {config.layers}.")
        cool, hot, greedy = (text.views[name].states["Sample"]["temperature"] for name in ("cool", "hot", "greedy"))
        text.says(*(f"[At temperature {each}]" for each in (cool, hot, greedy)))
        text.says(f"“fridge” has {chances(gpt2, prompt, temperature=cool)['fridge']:.0%}")
        text.says(f"“fridge” has only {chances(gpt2, prompt, temperature=hot)['fridge']:.1%}")
        sentences = workbench.sample(gpt2, prompt, temperature=0, max_tokens=40, engine="torch").text.split(".")
        assert sentences[1] == sentences[2]
        planets = [each for each in chances(gpt2, text.views["planet"].prompt) if each.istitle()]
        text.says(f"among the bars is {planets[0]}")


def test_training(tmp_path):
    with Text("training") as text:
        story, runs = text.lesson.asset(text.views["story"].corpus), []
        for name in ("story", "dropout"):
            options = {key: each for key, each in text.views[name].states["Train"].items() if key != "side"}
            runs.append(workbench.train(story, tmp_path / name, device="cpu", **options))
        plain, dropped = (RunFolder(run.folder).metrics()[0] for run in runs)
        characters, validation = story.read_text(encoding="utf-8"), [x.val_loss for x in plain if x.val_loss]
        text.says(f"has {len(characters):,} characters", f"the {len(set(characters))} different characters")
        text.says(f"about {round(runs[0].model.network.config.parameters, -4):,} weights")
        assert plain[0].loss == pytest.approx(math.log(len(set(characters))), abs=0.05)
        text.says(f"starts near {plain[0].loss:.1f}", f"ends below {math.ceil(max(x.loss for x in plain[-20:]))}")
        assert validation[-1] > min(validation) + 0.3
        assert training.read_history(runs[0].folder).overfitting
        assert dropped[-1].loss > plain[-1].loss + 0.3
        assert dropped[-1].val_loss < min(x.val_loss for x in dropped if x.val_loss) + 0.1


def looks(model, view):
    return inspection.attention(model, view.prompt, inspection.unit(f"L{view.layer}.H{view.head}")).pattern


def test_attention(gpt2):
    with Text("attention") as text:
        previous, induction, config = text.views["previous"], text.views["induction"], gpt2.network.config
        prompt, head = induction.prompt, f"L{induction.layer}.H{induction.head}"
        text.says(f"{config.layers} layers with {config.heads} heads each")
        text.says(f"“frog” with {chances(gpt2, prompt)['frog']:.0%}")
        text.says(f"L{previous.layer}.H{previous.head}, for layer {previous.layer} and head {previous.head}")
        assert np.diagonal(looks(gpt2, previous), -1).min() > 0.5
        text.says(f"look at {head}", f"gives {looks(gpt2, induction)[-1, 3]:.0%} of its attention to “frog”")
        text.says(f"falls to {chances(inspection.intervene(gpt2, head + '*0'), prompt)['frog']:.0%}")
        text.says(f"{(inspection.head_scores(gpt2)['induction'] > 0.8).sum()} of them score above 0.8")


def test_memories(fact_run):
    with Text("memories") as text:
        model, view, facts = fact_run.model, text.views["rewrite"], RunFolder(fact_run.folder).facts()
        subject, target = (view.states["Edit"][name] for name in ("subject", "new_answer"))
        text.says(f"{len(facts)} facts about {len({each.subject for each in facts})} invented people")
        assert chances(model, view.prompt)["London"] > 0.9
        text.says("“London” with more than 90%", "counted from 0", f"{model.network.config.mlp_width} in this model")
        assert any(each.promotes[0][0] == "·London" for each in inspection.memories(model, view.prompt).fired[:5])
        text.says(f"brightest in layer {editing.trace(model, view.prompt, subject).maps['residual'][1].argmax()}")
        edited = workbench.edit(model, view.prompt, subject=subject, target=target).model
        assert [best(edited, text.views[x].prompt) for x in ("rewrite", "reworded", "job")] == [
            "Rome",
            "Rome",
            "teacher",
        ]


def test_circuits(gpt2):
    with Text("circuits") as text:
        view, config = text.views["patch"], gpt2.network.config
        asked = circuits.behavior(view.prompt, view.states["Circuits"]["contrast"], view.answer, "John")
        effects = circuits.patch(gpt2, asked)
        text.says(f"has {config.layers * config.heads} attention heads")
        text.says("“Mary” {Mary:.0%} and “John” only {John:.0%}".format(**chances(gpt2, view.prompt)))
        text.says(f"the lead is {effects.outset.metric:.1f}", f"drops to −{-effects.outset.contrast_metric:.1f}")
        layer, head = divmod(effects.exact.argmin(), config.heads)
        text.says(f"L{layer}.H{head}, which means head {head} of layer {layer}", f"costs {-effects.exact.min():.1f}")
        assert looks(gpt2, text.views["repeat"])[-1].argmax() == 9  # the second John
        _, mary, _, john, *_ = row = looks(gpt2, text.views["mover"])[-1]
        assert mary > john + row[9]
        text.says(f"gives “Mary” {mary:.0%} of its attention")
        feeding = circuits.paths(gpt2, asked, circuits.unit("L9.H9")).ranked[:3]
        assert {(x.part.kind, x.part.layer, x.by) for x in feeding} == {("head", 7, "query"), ("head", 8, "query")}
        assert (8, 10) in [(x.part.layer, x.part.index) for x in feeding]
        text.says("top 3 entries are heads of layers 7 and 8")
        assert circuits.graph(gpt2, asked).explained > 0.8
        text.says("more than 80%")


def test_grokking(tmp_path):
    """The runs that it compares later take minutes, and are in the benchmarks."""
    with Text("grokking") as text:
        run = workbench.train("modular-addition", tmp_path / "run", device="cpu")
        shown, held_out = (read_problems(run.folder / name) for name in (TRAINED_ON, HELD_OUT))
        assert Problem("90+10=", "3") in shown + held_out
        text.says(f"has {MODULUS} hours, so 90 + 10 is 3", f"{len(shown + held_out):,} such sums")
        text.says(f"only {len(shown) / len(shown + held_out):.0%} of them", "more than 99%")
        assert run.accuracy > 0.99
        assert run.generalized_at >= 2 * run.memorized_at
        early = training.open_checkpoint(run.folder, run.memorized_at)
        assert (
            training.spectrum(run.model).share_of_strongest(6) > 0.45 > training.spectrum(early).share_of_strongest(6)
        )
        assert text.views["decay"].states["Train"]["values"] == f"0, {RunFolder(run.folder).recipe().weight_decay}"
