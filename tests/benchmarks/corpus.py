import json
import random
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

import workbench
from tests.benchmarks.timing import command, timed
from tests.support import reference_encoding, seed_vocabularies, shared
from workbench import text


def paragraphs(size):
    """WikiText's and Shakespeare's lines, shuffled again and again up to `size` characters."""
    names = "wikitext2-test", "wikitext2-valid", "shakespeare"
    lines = [line for n in names for line in shared(f"corpora/{n}.txt").read_text("utf-8").splitlines(True)]
    rng = random.Random(0)
    while size > 0:
        block = "".join(rng.sample(lines, len(lines)))[:size]
        size -= len(block)
        yield block


def write_corpus(path, size):
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(paragraphs(size))
    return path


def encode(scratch):
    path = write_corpus(scratch / "corpus.txt", 10**8)
    whole, reference = path.read_text("utf-8"), reference_encoding("r50k_base")
    peer, expected = timed(lambda: reference.encode_to_numpy(whole, disallowed_special=()))
    listed = timed(lambda: len(reference.encode_ordinary(whole)))[0]
    yield f"one tiktoken call on 100 MB in memory: encode_to_numpy {peer:.1f} s, encode_ordinary {listed:.1f} s"
    peer = min(peer, listed)
    seed_vocabularies()
    for name in ("r50k_base", "openai-community/gpt2"):
        tokenizer = workbench.load_tokenizer(name)
        seconds, split = timed(lambda tokenizer=tokenizer: text.encode_corpus(path, tokenizer))
        assert np.array_equal(np.concatenate([split.train, split.validation]), expected)
        yield f"file to cached split, {name}: {seconds:.1f} s, {peer / seconds:.2f} times as fast, same ids"
    seconds = command("corpus", path, "--tokenizer", "gpt2", "--seed", 1)[0]
    yield f"the corpus command, whole process: {seconds:.1f} s, {peer / seconds:.2f} times as fast"
    records = scratch / "corpus.jsonl"
    records.write_text("".join(json.dumps({"text": whole[at : at + 2000]}) + "\n" for at in range(0, len(whole), 2000)))
    seconds = timed(lambda: text.encode_corpus(records, tokenizer))[0]
    yield f"as 50,000 records, duplicates found: {seconds:.1f} s, {peer / seconds:.2f} times as fast"


def encode_code(scratch):
    """Text that repeats nothing: the Python sources of torch and transformers."""
    roots = [Path(find_spec(name).origin).parent for name in ("torch", "transformers")]
    whole = "".join(path.read_text("utf-8") for root in roots for path in sorted(root.rglob("*.py")))
    path = scratch / "code.txt"
    path.write_bytes(whole.encode())
    seed_vocabularies()
    for name in ("r50k_base", "cl100k_base"):
        reference, tokenizer = reference_encoding(name), workbench.load_tokenizer(name)
        peer, expected = timed(partial(reference.encode_to_numpy, whole, disallowed_special=()))
        seconds, split = timed(partial(text.encode_corpus, path, tokenizer))
        assert np.array_equal(np.concatenate([split.train, split.validation]), expected)
        yield f"{len(whole) / 1e6:.0f} MB, {name}: {seconds:.1f} s against {peer:.1f} s, {peer / seconds:.2f}×"


def memory(scratch):
    path, peak, started = write_corpus(scratch / "corpus.txt", 10**9), 0, time.perf_counter()
    arguments = [sys.executable, "-m", "workbench", "corpus", str(path), "--tokenizer", "gpt2"]
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
    yield f"1 GB encoded in {time.perf_counter() - started:.0f} s, with at most {peak / 1e6:.0f} MB resident"
