"""Edits are tuned on the first half of CounterFact and reported on the second."""

import json

import numpy as np

import workbench
from tests.benchmarks.timing import command, timed
from tests.support import load_reference, plain_trace, shared
from workbench import editing
from workbench.core.inspection.views import TRACED

PROMPT, SUBJECT = "The Eiffel Tower is located in the city of", "Eiffel Tower"


def second_half(scratch):
    records = json.loads(shared("facts/counterfact.json").read_bytes())
    (scratch / "held-out.json").write_text(json.dumps(records[len(records) // 2 :]))
    return scratch / "held-out.json"


def figures(result):
    def one(name):
        low, high = result["intervals"][name]
        return f"{name} {result[name]:.1f} ({low:.1f} to {high:.1f}; unedited {result['unedited'][name]:.1f})"

    names = "efficacy", "paraphrase", "neighborhood", "score"
    return f"{', '.join(map(one, names))}, {result['refused']} refused, {result['seconds_per_edit']:.2f} s an edit"


def scores(model, count):
    def benchmark(scratch):
        _, result = command("edit", model, "--facts", second_half(scratch), "--limit", count, "--each")
        yield f"{model}, {count} facts: {figures(result)}"

    return benchmark


def many(count, method):
    def benchmark(scratch):
        options = "--limit", count, "--method", method, "--save-patch", scratch / "patch", "--force"
        _, result = command("edit", "gpt2", "--facts", second_half(scratch), *options)
        yield f"{count} by {method}: {figures(result)}; {result['efficacy_top1']:.0f}% are the likeliest answer"
        yield f"perplexity of its own text {result['perplexity_after'] / result['perplexity_before'] - 1:+.1%}"
        model, text = workbench.load("gpt2"), shared("corpora/wikitext2-test.txt").read_text(encoding="utf-8")
        ids = model.tensor(model.encode(text[:20_000])[:4096]).view(8, -1)
        before, after = (
            np.exp(float(-each.logits(ids[:, :-1]).log_softmax(-1).gather(2, ids[:, 1:, None]).mean()))
            for each in (model, editing.apply_patch(model, result["path"]))
        )
        yield f"perplexity of WikiText from {before:.1f} to {after:.1f}: {after / before - 1:+.1%}"

    return benchmark


def first_edit(scratch):
    workbench.load("gpt2")
    for name in ("first", "second"):
        options = "--subject", SUBJECT, "--target", "Rome", "--save-patch", scratch / name, "--device", "cpu"
        seconds, result = command("edit", "gpt2", PROMPT, *options)
        yield f"{name}: {result['seconds']:.1f} s, and {seconds:.1f} s for the whole process"


def trace(_):
    model, reference = workbench.load("gpt2", device="cpu"), load_reference("openai-community/gpt2")
    prompt, subject = "The Space Needle is in", "Space Needle"
    mine, ours = timed(lambda: editing.trace(model, prompt, subject))
    peer, maps = timed(lambda: plain_trace(reference, model, prompt, ours.subject))
    worst = max(np.abs(maps[kind] - ours.maps[kind]).max() for kind in TRACED)
    yield f"{mine:.1f} s against {peer:.1f} s with one batch a cell: {peer / mine:.1f} times; values within {worst:.0e}"


def mean_trace(_):
    _, result = command("trace", "gpt2", "--facts", shared("facts/known.json"), "--limit", 40)
    yield f"GPT-2 knows {result['known']} of {result['asked']} facts"
    for kind in TRACED:
        effects, widths = (np.array(each[kind], float) for each in (result, result["intervals"]))
        for role in (2, -1):  # the subject's last token, and the prompt's
            layer = effects[role].argmax()
            peak = f"{effects[role, layer]:.3f} ± {widths[role, layer]:.3f} in layer {layer}"
            yield f"{kind}, {result['roles'][role]}: {peak}"
