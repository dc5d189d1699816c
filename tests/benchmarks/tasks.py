"""The built-in tasks with their defaults, each as a whole process, on five seeds."""

import workbench
from tests.benchmarks.timing import command
from workbench import training

SEEDS = range(5)


def trained(scratch, task, seed, *more):
    out = scratch / "-".join([task, str(seed), *more])
    return command("train", task, "--out", out, "--seed", seed, *more)


def grokking(scratch):
    for seed in SEEDS:
        seconds, run = trained(scratch, "modular-addition", seed)
        _, plain = trained(scratch, "modular-addition", seed, "--weight-decay", "0")
        yield (
            f"seed {seed}: {run['accuracy']:.1%} in {seconds:.1f} s; memorised at {run['memorized_at']}, "
            f"generalised at {run['generalized_at']}; without decay {plain['accuracy']:.1%}"
        )


def sorting(scratch):
    for seed in SEEDS:
        seconds, run = trained(scratch, "sorting", seed)
        yield f"seed {seed}: {run['accuracy']:.1%} in {seconds:.1f} s"


def copying(scratch):
    for layers in "12":
        seconds, run = trained(scratch, "copying", 0, "--layers", layers)
        score = training.read_history(run["path"]).validated[-1].induction
        yield f"{layers} layers: {run['accuracy']:.1%} in {seconds:.1f} s; best induction score {score:.2f}"


def addition(scratch):
    for seed in SEEDS:
        for task in ("addition", "addition-scratchpad", *["addition-calculator"] * (not seed)):
            seconds, run = trained(scratch, task, seed)
            found = training.accuracy_by_length(workbench.load(run["path"]))
            shares = ", ".join(f"{n}: {share:.0%}" for n, share in zip(found.lengths, found.accuracy, strict=True))
            yield f"seed {seed}, {task}: {seconds:.0f} s; by digits {shares}"
