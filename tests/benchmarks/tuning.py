"""Every figure is on held-out records."""

import json
import random
from importlib.util import find_spec
from statistics import mean

import workbench
from tests.benchmarks.timing import command, python
from tests.support import shared
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.training.history import read_history
from workbench.core.tuning.examples import Example

PEAK = """
import atexit, resource
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3))
"""
OURS = f"""{PEAK}
import sys, workbench
workbench.tune(workbench.load("distilgpt2", device="cpu"), sys.argv[1], sys.argv[2], steps=int(sys.argv[3]), batch=8)
"""
TRL = f"""{PEAK}
import json, sys, time, datasets, peft, transformers, trl
rows = [
    {{"input_ids": x["rows"][0], "completion_mask": [int(n in x["counted"][0]) for n in range(len(x["rows"][0]))]}}
    for x in json.load(open(sys.argv[1] + "/examples.json"))["train"]
]
times = []
class Clock(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        times.append(time.perf_counter())
settings = trl.SFTConfig(
    sys.argv[1] + "-trl", max_steps=int(sys.argv[2]), per_device_train_batch_size=8, use_cpu=True, bf16=False,
    gradient_checkpointing=False, completion_only_loss=True, report_to=[], save_strategy="no", disable_tqdm=True,
)
no_dropout = dict(attn_pdrop=0.0, resid_pdrop=0.0, embd_pdrop=0.0)
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **no_dropout)
lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
data = datasets.Dataset.from_list(rows)
trl.SFTTrainer(model, settings, train_dataset=data, peft_config=lora, callbacks=[Clock()]).train()
print(8 * (len(times) - 1) / (times[-1] - times[0]))
"""


def tuned(model, file, out, method, steps, *options):
    return command("tune", model, file, "--out", out, "--method", method, "--steps", steps, *options)[1]


def assistant(scratch):
    tuned("distilgpt2", shared("tuning/instructions.json"), scratch / "sft", "sft", 60)
    model, held = workbench.load(scratch / "sft"), json.loads((scratch / "sft" / "examples.json").read_bytes())
    prompts = [Example(**each).prompt for each in held["validation"]]
    columns = [ids.tolist() for ids, _ in decode(model.packed, prompts, SampleOptions(max_tokens=64, temperature=0))]
    answers = [row[: row.index(model.end_ids[0])] for row in zip(*columns, strict=True) if model.end_ids[0] in row]
    good = [text for text in map(model.tokenizer.decode, map(list, answers)) if text.strip() and "Q:" not in text]
    yield f"{len(good)} of {len(prompts)} greedy answers are one turn that stops by itself within 64 tokens"
    for method in ("dpo", "reward"):
        result = tuned(scratch / "sft", shared("tuning/preferences.json"), scratch / method, method, 40)
        yield f"{method} prefers the chosen answer in {result['scores']['accuracy']:.1%} of pairs"


def sst2(scratch):
    options = "--validation", shared("tasks/sst2_dev.tsv")
    result = tuned("gpt2", shared("tasks/sst2_train.tsv"), scratch / "run", "classify", 120, *options)
    yield f"{result['scores']['accuracy']:.1%} on the dev set after {result['steps']} steps"


def built_in(scratch):
    command("train", "facts", "--out", scratch / "base")
    runs = [(method,) for method in ("sft", "classify", "dpo", "kto", "reward", "ppo", "distill")]
    for number, options in enumerate([*runs, ("distill", "--teacher-weight", 0)]):
        seconds, result = command(
            "tune", scratch / "base", "facts", "--out", scratch / str(number), "--method", *options
        )
        before = json.loads((scratch / str(number) / "before.json").read_bytes())
        yield f"{options}: {seconds:.0f} s; loss {before['val_loss']:.3f} to {result['val_loss']:.3f}"
        yield f"  {before['val_scores']} to {result['scores']}"


def against_trl(scratch):
    if not find_spec("trl"):
        yield "skipped: trl is not installed"
        return
    steps, records = 12, json.loads(shared("tuning/instructions.json").read_bytes())
    (scratch / "some.json").write_text(json.dumps(random.Random(0).sample(records, 107)))  # 96 train: one epoch
    memory = float(python("-c", OURS, scratch / "some.json", scratch / "run", steps)[1])
    history = read_history(scratch / "run")
    ends, checkpoints = history.columns["seconds"], {each.step for each in history.validated}
    ours = 8 / mean(ends[n] - ends[n - 1] for n in range(1, steps) if n not in checkpoints)
    theirs, their_memory = map(float, python("-c", TRL, scratch / "run", steps)[1].split()[-2:])
    yield f"{ours:.1f} examples per second against {theirs:.1f}: {ours / theirs:.2f} times"
    yield f"peak memory {memory:,.0f} MB against {their_memory:,.0f}"
