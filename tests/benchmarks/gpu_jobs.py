"""Every job that reads a model, by name. The tests run them on a pretend accelerator, and `gpu` on a real one."""

import json
from dataclasses import replace
from functools import cache, partial

import workbench
from workbench import circuits, core, editing, evaluation, features, inspection, sampling, workspaces
from workbench.core.events import drain

PROMPT = "the cat sat on"


def write_records(folder):
    listed = [{"prompt": f"q{n}", "response": "yes", "chosen": "yes", "rejected": "no"} for n in range(8)]
    (folder / "records.json").write_text(json.dumps(listed))
    (folder / "labels.csv").write_text("text,label\n" + "".join(f"q{n},{'ab'[n % 2]}\n" for n in range(8)))
    (folder / "facts.csv").write_text("prompt,subject,target,answer\nOz is,Oz,x,y\nAl has,Al,z,y\n")
    return folder / "records.json"


def every_job(model, corpus, folder):
    """Each is a function of nothing, so that one may fail without the rest. They are to run in this order."""
    unit, records, contrasted = inspection.unit, write_records(folder), circuits.behavior(PROMPT, "the dogs sat on")
    few, facts = editing.EditOptions(steps=2), editing.read_fact_file(folder / "facts.csv")
    task = evaluation.read_task(folder / "labels.csv", options := evaluation.TaskOptions(shots=1))
    answers = evaluation.read_task(records, evaluation.TaskOptions(limit=2))
    edit = partial(workbench.edit, model, PROMPT, subject="cat", target="x", force=True)
    edited = inspection.intervene(inspection.intervene(edit(steps=2).model, "L0.H1=2", PROMPT), "L1.N3*0")
    sample = partial(workbench.sample, prompt=PROMPT, seed=0)
    featured = cache(lambda: features.train(edited, corpus, folder / "sae", "blocks.1.resid_pre", steps=3))
    feature = cache(lambda: inspection.search(featured(), "cat", kind="feature")[0].unit)
    direction = cache(lambda: inspection.directions(edited, list("abcd"), list("wxyz")).pick("probe"))
    graph = cache(lambda: circuits.graph(edited, contrasted))
    return {
        "inspect": lambda: workbench.inspect(edited, PROMPT),
        "predict": lambda: drain(core.predict(edited, PROMPT + " the")),
        "thumbnails": lambda: [drain(core.attention_thumbnails(edited, PROMPT, True))],
        "attention": lambda: inspection.attention(edited, PROMPT, unit("L1.H1"), True),
        "head scores": lambda: inspection.head_scores(edited),
        "memories": lambda: inspection.memories(edited, PROMPT, answer="x"),
        "promoters": lambda: inspection.promoters(edited, PROMPT, "x"),
        "index": lambda: inspection.index_triggers(model, corpus, 200),
        "index, from the cache": lambda: inspection.index_triggers(model, corpus, 200),
        "neuron page": lambda: inspection.neuron_page(edited, PROMPT, unit("L0.N1")),
        "autoencoder": featured,
        "transcoder, by the clock": lambda: bool(
            features.train(model, corpus, folder / "transcoder", "blocks.0.mlp.out", kind="transcoder", seconds=1)
        ),
        "dictionary file": lambda: features.load(
            model, features.save(replace(featured().dictionary(1), fingerprint=""), folder / "d"), force=True
        ),
        "index of features": lambda: inspection.index_triggers(featured(), corpus, 200),
        "feature page": lambda: inspection.neuron_page(featured(), PROMPT, feature()),
        "causes": lambda: inspection.causes(
            featured(), unit("L1.N1"), inspection.neuron_page(model, "", unit("L0.N1")).triggers[0]
        ),
        "similar features": lambda: inspection.similar(featured(), feature()),
        "graph of features": lambda: circuits.graph(featured(), contrasted),
        "steering cost": lambda: inspection.steering_cost(inspection.intervene(featured(), f"{feature()}+2@1-")),
        "direction": direction,
        "shade": lambda: inspection.shade(inspection.steer(edited, direction(), 2), PROMPT, direction()),
        "walkthrough": lambda: inspection.walk_through(edited, PROMPT, 1, 2),
        "learning steps": lambda: inspection.learning_steps(edited, PROMPT),
        "findings": lambda: inspection.findings(edited),
        "lens": lambda: inspection.lens(edited, PROMPT, answer="x"),
        "surprise": lambda: inspection.token_surprise(edited, PROMPT),
        "contributions": lambda: inspection.contributions(edited, PROMPT, answer="xy", rival="xz"),
        "shifts": lambda: inspection.shifts(edited, PROMPT),
        **{
            f"patch {by}": partial(circuits.patch, edited, contrasted, by)
            for by in ("heads", "residual", "pattern", "neurons")
        },
        "denoising": lambda: circuits.patch(edited, circuits.behavior(PROMPT, noise=[1]), denoising=True),
        "paths": lambda: circuits.paths(edited, circuits.behavior(PROMPT), unit("L1.H1")),
        "graph": graph,
        "knock out": lambda: circuits.knock_out(edited, contrasted, graph(), [graph().ranked[0].id]),
        "head weights": lambda: circuits.head_weights(edited, PROMPT, unit("L1.H1")),
        "differences": lambda: circuits.differences(edited, model, PROMPT),
        "formation": lambda: circuits.formation(edited, contrasted, {0: lambda: model}),
        "trace": lambda: editing.trace(edited, PROMPT, "cat"),
        "edit report": lambda: editing.report(edited),
        "edit examples": lambda: editing.examples(model) == [],
        "large edit": lambda: edit(preset="large", protect=["dog"], steps=2),
        "large MEMIT": lambda: editing.keep_facts(model, facts, editing.EditOptions(steps=2, preset="large")),
        "edit methods": lambda: editing.compare_methods(model, PROMPT, "cat", "x", few),
        "paper's edit": lambda: edit(preset="paper"),
        "edit scores": lambda: editing.score_each(model, facts, [few]),
        "MEMIT": lambda: editing.keep_facts(edited, facts, few),
        "edits in turn": lambda: editing.keep_facts(
            model, facts, editing.EditOptions(steps=2, method="rank-one", corpus=str(corpus))
        ),
        "patch file": lambda: editing.apply_patch(model, editing.save_patch(edited, folder / "patch")),
        "top-p": lambda: sample(edited, max_tokens=60, top_p=0.9, repetition_penalty=1.2, on_event=id),
        "top-k": lambda: sample(edited.with_interventions(()), max_tokens=60, top_k=5, min_p=0.1),
        "beams": lambda: sample(edited, max_tokens=4, beams=2, on_event=id),
        "batch": lambda: sample(edited, max_tokens=4, samples=3),
        "distribution": lambda: sampling.distribution(edited, PROMPT, sampling.SampleOptions(top_k=3)),
        "two samples": lambda: sampling.compare(edited, model, PROMPT, sampling.SampleOptions(max_tokens=3, seed=0)),
        "perplexity": lambda: evaluation.text_score(edited, corpus, evaluation.TextOptions(tokens=200)),
        "shots": lambda: evaluation.shots_curve(edited, task, options),
        "task": lambda: evaluation.run_task(edited, answers, evaluation.TaskOptions()),
        "export": lambda: workbench.export(edited, folder / "exported"),
        "workspace": lambda: workspaces.load(
            workspaces.save(folder / "lab", workspaces.View(), edited, workspaces.Extras(model=True))
        ),
        "compress": lambda: evaluation.decompress(edited, evaluation.compress(edited, PROMPT).data) == PROMPT,
    }
