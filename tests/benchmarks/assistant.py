"""The path to an assistant and GRPO with their defaults, each as a whole process, on five seeds."""

from tests.benchmarks.tasks import SEEDS, trained
from tests.benchmarks.timing import command


def _figures(result):
    preferred = "" if result["preferred"] is None else f", preferred {result['preferred']:.0%}"
    return f"reward {result['reward']:.2f}, KL {result['kl']:.1f}, right {result['right']:.0%}{preferred}"


def three_stages(scratch):
    for seed in SEEDS:
        pretraining, base = trained(scratch, "facts", seed)
        path = "assistant", base["path"], "--out", scratch / f"assistant-{seed}", "--seed", seed
        seconds, _ = command(*path)
        results = command(*path, "--no-kl-penalty")[1]["results"]
        figures = "; ".join(f"{name}: {_figures(each)}" for name, each in results.items() if name != "base")
        yield f"seed {seed}: {seconds:.0f} s, after {pretraining:.0f} s for the base model; {figures}"


def grpo(scratch):
    for seed in SEEDS:
        _, start = trained(scratch, "sorting", seed, "--steps", "100")
        out = scratch / f"grpo-{seed}"
        seconds, run = command("tune", start["path"], "task", "--method", "grpo", "--out", out, "--seed", seed)
        before, after = run["scores"]["accuracy before"], run["scores"]["accuracy"]
        yield f"seed {seed}: held-out sampled accuracy from {before:.1%} to {after:.1%} in {seconds:.0f} s"
