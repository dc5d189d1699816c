"""Edits are tuned on the first half of CounterFact and reported on the second."""

import csv
import json
from pathlib import Path

import numpy as np

import workbench
from tests.benchmarks.timing import command, timed
from tests.support import load_reference, plain_trace, shared
from workbench import editing
from workbench.core.editing.findings import Harm
from workbench.core.editing.probing import is_sound_reply
from workbench.core.editing.scoring import ngram_entropy
from workbench.core.inspection.views import TRACED

PROMPT, SUBJECT = "The Eiffel Tower is located in the city of", "Eiffel Tower"
EDITS = Path(__file__).with_name("edits.csv")  # model-written, after the settings were fixed
UNRELATED = "The train was late again this morning. ", "Prices rose a little in March, according to the survey. "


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
        yield f"fluency from {result['unedited']['fluency']:.2f} to {result['fluency']:.2f}"

    return benchmark


def typed_edits(model, path):
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            prompt = row["prompt"].replace("{}", row["subject"])
            yield (
                row,
                prompt,
                workbench.edit(model, prompt, subject=row["subject"], target=row["target"], force=True).model,
            )


def says(model, prompt, answer):
    tokens = len(model.tokenizer.encode(f" {answer}"))
    return workbench.sample(model, prompt, max_tokens=tokens, temperature=0).text == f" {answer}"


def lookalikes(_):
    model = workbench.load("gpt2")
    for path in (shared("facts/lookalikes.csv"), EDITS):
        followed, held, shown, fluency = {}, [], {True: [], False: []}, []
        for row, prompt, edited in typed_edits(model, path):
            others = {each: row["prompt"].replace("{}", each) for each in row["others"].split("|")}
            leaks = {name: says(edited, x, row["target"]) > says(model, x, row["target"]) for name, x in others.items()}
            followed |= {f"{name} ({row['subject']})": leak for name, leak in leaks.items()}
            held += [says(edited, each + prompt, row["target"]) for each in UNRELATED]
            report = editing.report(edited)
            shown[any(leaks.values())].append(any(x.harm == Harm.LEAKED and x.other for x in report.probes))
            fluency += [(ngram_entropy(x.said_before), ngram_entropy(x.said_after)) for x in report.samples]
        yield f"{path.name}: {sum(followed.values())} of {len(followed)} follow: {[x for x in followed if followed[x]]}"
        yield f"{sum(held)} of {len(held)} hold after a sentence; fluency {np.mean(fluency, 0).round(2)}"
        for leaky, found in shown.items():
            yield f"{len(found)} edits {'with' if leaky else 'without'} such a leak: {sum(found)} reports show one"


def chat(_):
    sound = []
    for row, _, edited in typed_edits(workbench.load("HuggingFaceTB/SmolLM2-135M-Instruct"), EDITS):
        reply = workbench.chat(
            edited, [{"role": "user", "content": row["question"]}], max_tokens=32, temperature=0
        ).text
        sound.append(is_sound_reply(reply, row["target"], row["subject"]))
        yield f"{row['question']} {reply!r}"
    yield f"{sum(sound)} of {len(sound)} replies name the subject and the new answer, and do not repeat themselves"


def single(_):
    model, rows = workbench.load("gpt2", device="cpu"), editing.read_fact_file(shared("facts/counterfact.json")).items
    results = [workbench.edit(model, x.prompt, subject=x.subject, target=x.new_answer) for x in rows[500:511]][1:]
    seconds = [timed(lambda each=each: editing.report(each.model))[0] for each in results[:4]][1:]
    yield f"an edit {np.mean([each.seconds for each in results]):.2f} s, and its report {np.mean(seconds):.1f} s"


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
