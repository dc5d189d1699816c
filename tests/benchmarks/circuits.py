import time
from functools import partial
from importlib.util import find_spec
from statistics import median

import numpy as np
import torch

import workbench
from tests.benchmarks.timing import command, timed
from tests.benchmarks.window import opened
from tests.hooked import Hooked
from tests.support import load_reference
from workbench import circuits

KNOWN = {
    "name movers": "L9.H9 L9.H6 L10.H0",
    "negative movers": "L10.H7 L11.H10",
    "S-inhibition": "L7.H3 L7.H9 L8.H6 L8.H10",
}


def _by_transformer_lens(prompt, contrast, tokens):
    from transformer_lens import patching
    from transformer_lens.model_bridge import TransformerBridge

    peer = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")

    def work():
        cache = peer.run_with_cache(torch.tensor([contrast]))[1]
        return patching.get_act_patch_attn_head_out_all_pos(
            peer, torch.tensor([prompt]), cache, lambda logits: logits[0, -1, tokens[0]] - logits[0, -1, tokens[1]]
        ).numpy()

    return work


def _by_plain_hooks(prompt, contrast, tokens):
    peer = Hooked(load_reference("openai-community/gpt2"))

    def work():
        source = peer.run(contrast, tokens)[1]
        return np.array([[peer.patched(prompt, tokens, source, (n, "heads", h)) for h in range(12)] for n in range(12)])

    return work


def every_head(_):
    model = workbench.load("gpt2", device="cpu")
    pair, has_lens = circuits.examples(model)["indirect objects"].pair, find_spec("transformer_lens")
    texts = pair.prompt, pair.contrast, f" {pair.answer} {pair.rival}"
    peer = (_by_transformer_lens if has_lens else _by_plain_hooks)(*map(model.encode, texts))
    flags = "--contrast", pair.contrast, "--answer", pair.answer, "--rival", pair.rival, "--device", "cpu"
    times = []
    for _ in range(3):
        model.memo.clear()
        mine, ours = timed(partial(circuits.patch, model, circuits.Behavior((pair,))))
        theirs, metrics = timed(torch.no_grad()(peer))
        times.append((mine, command("circuit", "gpt2", pair.prompt, *flags)[1]["seconds"], theirs))
    warm, cold, theirs = map(median, zip(*times, strict=True))
    name, worst = (
        "TransformerLens" if has_lens else "plain hooks",
        np.abs(ours.exact + ours.outset.metric - metrics).max(),
    )
    yield f"{warm:.2f} s, and {cold:.2f} s in a new process, against {theirs:.1f} s by {name}"
    yield f"{theirs / warm:.0f}× and {theirs / cold:.0f}×; within {worst:.0e}"


def graphs(_):
    model = workbench.load("gpt2", device="cpu")
    for name, example in circuits.examples(model).items():
        pairs = circuits.behavior(*vars(example.pair).values(), slots=example.slots, count=9).pairs
        first, *others = (circuits.graph(model, circuits.Behavior((pair,))) for pair in pairs)
        shares = [each.explained for each in others]
        yield (
            f"{name}: {first.size} nodes explain {first.explained:.0%}; "
            f"with other words {median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
        )


def indirect_objects(_):
    model = workbench.load("gpt2", device="cpu")
    example = circuits.examples(model)["indirect objects"]
    asked = circuits.behavior(*vars(example.pair).values(), slots=example.slots)
    effects = circuits.patch(model, asked)
    yield f"{effects.seconds:.0f} s: " + ", ".join(
        f"{x.part} {x.value:+.2f} ± {x.margin:.2f}" for x in effects.ranked[:20]
    )
    ranks = {str(each.part): rank for rank, each in enumerate(effects.ranked, 1)}
    yield "; ".join(f"{kind} rank {[ranks[x] for x in heads.split()]}" for kind, heads in KNOWN.items())
    for head in KNOWN["name movers"].split():
        paths = circuits.paths(model, asked, circuits.unit(head))
        yield f"into {head}, {paths.query.seconds:.0f} s: " + ", ".join(
            f"{x.part} {x.by} {x.value:+.2f}" for x in paths.ranked[:6]
        )


def keystrokes(_):
    from PySide6.QtTest import QTest

    with opened() as (app, application):
        app.open_model("gpt2")
        panel = app.panel("Circuits")
        for page in (panel.patching, panel.graph):
            panel.pages.setCurrentWidget(page)
            for name, box in (("contrast", panel.form.contrast), ("prompt", app.window.header.prompt)):
                app.state.model.memo.clear()
                panel.form.examples.menu().actions()[0].trigger()
                app.settle()
                cursor, times = box.textCursor(), []
                for key in "BCDGHKLMPRT":  # another name in the middle each time
                    start = box.toPlainText().index(", ") + 2
                    cursor.setPosition(start)
                    cursor.setPosition(box.toPlainText().index(" gave"), cursor.MoveMode.KeepAnchor)
                    box.setTextCursor(cursor)
                    earlier, began = page.result, time.perf_counter()
                    QTest.keyClick(box, key)
                    while page.result is None or page.result is earlier:
                        app.pause(1)
                    application.processEvents()  # the repaint
                    times.append(time.perf_counter() - began)
                    app.settle()
                yield f"{page.command}, a key in the {name}: {median(times):.2f} s, and {max(times):.2f} at worst"
