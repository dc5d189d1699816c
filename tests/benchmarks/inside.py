from functools import partial
from importlib.util import find_spec
from statistics import median

import torch

import workbench
from tests.benchmarks.timing import timed
from tests.support import shared


def against_transformer_lens(_):
    if not find_spec("transformer_lens"):
        yield "skipped: needs transformer-lens, which wants an older transformers and so an environment of its own"
        return
    from transformer_lens.model_bridge import TransformerBridge

    model, peer = (
        workbench.load("gpt2", device="cpu"),
        TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu"),
    )
    ids = model.encode(shared("corpora/wikitext2-test.txt").read_text("utf-8")[:9000])

    def ours(count, after=None):
        model.memo.clear()
        if after:
            workbench.inspect(model, model.tokenizer.decode(ids[:after]), last_only=True)
        return timed(partial(workbench.inspect, model, model.tokenizer.decode(ids[:count]), last_only=True))

    @torch.inference_mode()
    def theirs(count):
        return timed(partial(peer.run_with_cache, torch.tensor([ids[:count]])))

    torch.testing.assert_close(
        ours(16)[1]["logits"].log_softmax(-1), theirs(16)[1][0][0, -1:].log_softmax(-1), atol=1e-3, rtol=0
    )
    for count, after in ((16, None), (128, None), (1024, None), (129, 128)):
        pairs = [(ours(count, after)[0], theirs(count)[0]) for _ in range(3 if count > 500 else 9)]
        mine, other = map(median, zip(*pairs, strict=True))
        what = f"a word after {after} tokens" if after else f"{count} tokens"
        yield f"{what}: {mine * 1000:.0f} ms against {other * 1000:.0f} ms, {other / mine:.2f}×"
