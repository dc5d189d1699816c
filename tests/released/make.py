"""Writes one of everything that users store, with whatever version of the package is on the path.

For a release: `PYTHONPATH=ITS_CHECKOUT python tests/released/make.py FOLDER`, then copy FOLDER here as format-N.
"""

import json
import os
import random
import sys
from pathlib import Path

import workbench
from workbench import editing, evaluation, inspection, sampling, training, tuning, workspaces
from workbench.core.sampling.options import Drawn
from workbench.core.text.fact_files import write_facts
from workbench.core.text.fact_world import invent_facts

PROMPT, TEXT = "the cat sat on", "a cat ran on the mat"
HUB_MODELS = ("openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct")


def logits(model):
    return model.logits([model.encode(PROMPT)])[0, -1].tolist()


def make():
    rng, words = random.Random(0), ["the", "cat", "sat", "on", "a", "mat", "and", "ran.\n"]
    Path("corpus.txt").write_text(" ".join(rng.choices(words, k=600)) + "QA:")
    workbench.train("corpus.txt", "run", steps=2, layers=1, width=32, context=32, batch=2, device="cpu")
    model = workbench.load("run", device="cpu")
    inspection.save_note(model, inspection.unit("L0.N3"), "Fires on cats, naïvely")
    write_facts(Path("facts.json"), invent_facts(people=2))

    for n in range(4):
        tuning.save_ranking(f"the {words[n]}", ["a mat", "a cat", "ran"])
    for method, part in (("dpo", "lora"), ("reward", "prefix")):
        workbench.tune(model, tuning.rankings_path(), method, method=method, part=part, rank=2, steps=1, batch=2)

    edited = workbench.edit(model, PROMPT, subject="cat", target="mat", force=True).model
    edited = workbench.edit(edited, "a mat ran", subject="mat", target="on", force=True).model.switch(1, False)
    editing.save_patch(edited, "patch.safetensors")
    steered = inspection.intervene(inspection.intervene(edited, "L0.N3=2"), "L0.H0*0.5")
    view = workspaces.View(prompt=PROMPT, answer="mat", selection={"token": 2}, panels=["Edit", "Memory"])
    workspaces.save("lab.workbench", view, steered, workspaces.Extras())

    Path("fact.csv").write_text(f"prompt,subject,target,answer\n{PROMPT},cat,mat,the\n")
    facts = editing.read_fact_file("fact.csv")
    (scores,) = editing.score_each(model, facts, [editing.EditOptions()], Path("log.jsonl"), force=True)

    tree, events = sampling.SampleTree(PROMPT, model.encode(PROMPT), model.tokenizer.fingerprint), []
    workbench.sample(model, PROMPT, max_tokens=3, seed=0, on_event=events.append)
    drawn = [each for each in events if isinstance(each, Drawn)]
    tree.branches[tree.add(model.title)].tokens = drawn
    tree.branches[tree.add(model.title, 0, 1)].tokens = drawn[::-1]
    tree.save("tree.json")
    Path("text.lmwz").write_bytes(evaluation.compress(edited, TEXT).data)

    training.branch("run", 1, "resumed")
    workbench.train(None, "resumed", resume=True, device="cpu")
    return {
        "fingerprints": {name: workbench.load(name, dtype="fp32").fingerprint() for name in HUB_MODELS},
        "own fingerprints": {name: workbench.load(name).fingerprint() for name in ("run", "dpo", "reward")},
        "logits": {name: logits(workbench.load(name)) for name in ("run", "dpo", "reward")},
        "checkpoints": {name: logits(training.open_checkpoint(name, 1)) for name in ("run", "dpo", "reward")},
        "resumed losses": training.read_history("resumed").columns["loss"].tolist(),
        "judged": tuning.judge(workbench.load("reward"), ["the cat", "a mat", "ran"]),
        "edited": logits(edited),
        "steered": logits(steered),
        "efficacy": scores.after["efficacy"].value,
        "seconds an edit": scores.seconds_per_edit,
        "tree": [tree.ids(0), tree.ids(1)],
    }


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ["WORKBENCH_HOME"] = "."
    Path("expected.json").write_text(json.dumps(make(), indent=1) + "\n")
