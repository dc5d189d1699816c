"""Run the benchmarks, or those named: python -m tests.benchmarks [NAME...]. Nothing else should be running."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import SkipTest

from tests.benchmarks import (
    assistant,
    circuits,
    corpus,
    editing,
    endurance,
    evaluation,
    feedback,
    gpu,
    gpu_speed,
    inside,
    models,
    sampling,
    sweep,
    tasks,
    tuning,
    units,
    window,
)

BENCHMARKS = {
    "shakespeare": models.shakespeare,
    "shakespeare-long": models.shakespeare_long,
    "dial": models.other_corpora,
    "facts": models.facts,
    "grokking": tasks.grokking,
    "sorting": tasks.sorting,
    "copying": tasks.copying,
    "addition": tasks.addition,
    "judge": feedback.judge,
    "first-prediction": models.first_prediction,
    "inspect": inside.against_transformer_lens,
    "index": units.index,
    "features": units.dictionary,
    "features-facts": units.fact_features,
    "features-peers": units.against_sae_lens,
    "sentiment": units.sentiment,
    "circuit": circuits.every_head,
    "circuit-graphs": circuits.graphs,
    "circuit-pairs": circuits.indirect_objects,
    "circuit-window": circuits.keystrokes,
    "edit-first": editing.first_edit,
    "edit-one": editing.single,
    "edit-lookalikes": editing.lookalikes,
    "edit-chat": editing.chat,
    "edit-gpt2": editing.scores("gpt2", 200),
    "edit-medium": editing.scores("gpt2-medium", 200),
    "edit-smollm": editing.scores("HuggingFaceTB/SmolLM2-135M-Instruct", 100),
    "edit-pythia": editing.scores("EleutherAI/pythia-70m", 100),
    "edit-100": editing.many(100, "memit"),
    "edit-500": editing.many(500, "memit"),
    "edit-in-turn": editing.many(100, "rank-one"),
    "trace": editing.trace,
    "trace-mean": editing.mean_trace,
    "sample": sampling.against_transformers,
    "sample-window": window.streaming,
    "lambada": evaluation.lambada,
    "eval": evaluation.against_the_harness,
    "compress": evaluation.compression,
    "three-stages": assistant.three_stages,
    "grpo": assistant.grpo,
    "tune-assistant": tuning.assistant,
    "tune-sst2": tuning.sst2,
    "tune-facts": tuning.built_in,
    "tune-speed": tuning.against_trl,
    "encode": corpus.encode,
    "encode-code": corpus.encode_code,
    "memory": corpus.memory,
    "start": window.start_up,
    "training-window": window.during_training,
    "keystroke": window.keystroke,
    "vocabulary": window.vocabulary,
    "repaint": window.inspection_repaints,
    "walkthrough": window.walkthrough_steps,
    "curve": window.long_curve,
    "sweep-tiny": sweep.sweep(None),
    "sweep-medium": sweep.sweep("gpt2-medium"),
    "lengths": endurance.many_lengths,
    "walk": endurance.long_walk,
    "gpu": gpu.beside_the_cpu,
    "gpu-shakespeare": gpu_speed.shakespeare,
    "gpu-training": gpu_speed.training,
    "gpu-sample": gpu_speed.sampling,
    "gpu-edit": gpu_speed.editing,
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - BENCHMARKS.keys():
    sys.exit(f"There is no benchmark {min(unknown)}. Use {', '.join(BENCHMARKS)}.")
if len(names) > 1:  # a process each: torch is slower on a worker once the main thread has used it too
    failed = [name for name in names if subprocess.run([sys.executable, "-m", "tests.benchmarks", name]).returncode]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
else:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WORKBENCH_HOME"] = str(Path(scratch) / "home")
        try:
            for line in BENCHMARKS[names[0]](Path(scratch)):
                print(f"{names[0]}: {line}", flush=True)
        except SkipTest as reason:
            print(f"{names[0]}: skipped: {reason}")
