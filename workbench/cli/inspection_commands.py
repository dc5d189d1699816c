"""Commands that look inside a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from workbench import core
from workbench.cli.corpus_options import Encoding, corpus_at
from workbench.cli.options import Json, ModelOptions, PromptOptions, SpecialTokens, grouped
from workbench.cli.output import report, table
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import as_prompt

app = typer.Typer()

Token = Annotated[int, typer.Option(help="The position to look at, from 0; negative counts from the end.")]
Answer = Annotated[str, typer.Option(help='A word, or "exact text" in double quotes. Its first token counts.')]
IndexCorpus = Annotated[Path | None, typer.Option(help="Index this text, and not the model's usual one.")]
IndexTokens = Annotated[
    int | None, typer.Option(min=2, help="Index this many tokens: by default 256,000 of a corpus, or 8,000 of samples.")
]
UnitKind = Annotated[Literal["neuron", "feature"], typer.Option("--kind", help="Features need --features.")]


def _neuron_table(neurons: Sequence[Any], score: str) -> str:
    rows = [(n.unit, n.coefficient, n.score, " ".join(text for text, _ in n.promotes)) for n in neurons]
    return table(("Unit", "Coefficient", score, "Its value promotes"), rows)


@app.command()
@grouped
def attention(
    model: ModelOptions,
    prompt: PromptOptions,
    head: Annotated[str, typer.Argument(help="Such as L4.H11.")],
    token: Token = -1,
    weighted: Annotated[bool, typer.Option(help="Weight by the norm of what each value writes.")] = False,
    as_json: Json = False,
) -> None:
    """Show where one head looks, and the query-key products behind it."""
    with model.running(prompt) as (opened, run):
        view = run(core.attention(opened, prompt.asked, Unit.parse(head, "head"), weighted))
        query = run(core.read(opened, prompt.asked)).place(token)
    rows = [
        (key, view.labels[key], float(view.product(query, key).sum()), float(view.pattern[query, key]))
        for key in range(query + 1)
    ]
    report(as_json, table(("Key", "Token", "Score", "Attention"), rows), **vars(view))


@app.command()
@grouped
def walk(
    model: ModelOptions,
    prompt: PromptOptions,
    head: Annotated[str, typer.Option(help="The block and head to open up.")] = "L0.H0",
    token: Token = -1,
    learn: Annotated[bool, typer.Option(help="Also take one step of learning, on a copy.")] = False,
    answer: Answer = "",
    as_json: Json = False,
) -> None:
    """Go through the forward pass one operation at a time. With --json, give every number."""
    unit = Unit.parse(head, "head")
    with model.running(prompt) as (opened, run):
        found = run(core.walk_through(opened, prompt.asked, unit.layer, unit.index, token))
        steps = found.steps + (run(core.learning_steps(opened, prompt.asked, answer, token)) if learn or answer else [])
    lines = [
        f"{x.title}: {x.formula}  [{x.shape}]\n  {x.sentence}\n  {x.working(min(found.token, len(x.rows) - 1), 0)}"
        for x in steps
    ]
    described = [x.record() | {"values": x.values} for x in steps]
    report(as_json, "\n".join(lines), labels=found.labels, steps=described, drawn=found.drawn)


@app.command()
@grouped
def heads(
    model: ModelOptions,
    limit: Annotated[int, typer.Option(min=1, help="Print this many of each kind.")] = 8,
    as_json: Json = False,
) -> None:
    """Rank heads as induction, previous-token, duplicate-token and first-token heads."""
    from workbench.core.inspection.views import ranked_heads

    with model.running() as (opened, run):
        scores = run(core.head_scores(opened))
    columns = [[f"{unit} {score:.2f}" for unit, score in ranked_heads(each)[:limit]] for each in scores.values()]
    report(as_json, table(list(scores), list(zip(*columns, strict=True))), **scores)


@app.command()
@grouped
def memories(
    model: ModelOptions,
    prompt: PromptOptions,
    token: Token = -1,
    layer: Annotated[int | None, typer.Option(help="Only this layer.")] = None,
    answer: Answer = "",
    by: Annotated[str, typer.Option(metavar="effect|size", help="By default the effect, if there is an answer.")] = "",
    kind: UnitKind = "neuron",
    as_json: Json = False,
) -> None:
    """List the neurons that fire on a token, by size or by their effect on an answer."""
    with model.running(prompt) as (opened, run):
        view = run(core.memories(opened, prompt.asked, token, layer, answer, by, kind))
    report(as_json, _neuron_table(view.fired, f"Effect on {view.answer}" if view.answer else "× norm"), **vars(view))


@app.command()
@grouped
def promoters(model: ModelOptions, word: str, kind: UnitKind = "neuron", as_json: Json = False) -> None:
    """List the neurons whose values promote a word."""
    with model.running() as (opened, run):
        token, neurons = run(core.promoters(opened, "", word, kind=kind))
    report(as_json, _neuron_table(neurons, f"Cosine with {token}"), token=token, neurons=neurons)


@app.command()
@grouped
def search(
    model: ModelOptions,
    having: Annotated[list[str], typer.Argument(metavar="TEXT...", help="A phrase, or texts that share a concept.")],
    lacking: Annotated[list[str] | None, typer.Option(help="A text without it. May be repeated.")] = None,
    kind: UnitKind = "neuron",
    as_json: Json = False,
) -> None:
    """List the neurons or features that fire on some texts, and not on others."""
    with model.running() as (opened, run):
        neurons = run(core.search_units(opened, having, lacking or (), kind))
    report(as_json, _neuron_table(neurons, "Deviations"), neurons=neurons)


@app.command()
@grouped
def notes(model: ModelOptions, as_json: Json = False) -> None:
    """List your notes on a model."""
    with model.running() as (opened, _):
        found = {str(unit): note for unit, note in core.notes_of(opened).items()}
    report(as_json, "\n".join(f"{unit}: {note}" for unit, note in found.items()), notes=found)


@app.command()
@grouped
def neuron(
    model: ModelOptions,
    unit_name: Annotated[str, typer.Argument(metavar="NEURON", help="Such as L4.N200, or the feature L6.F12.")],
    prompt: Annotated[str, typer.Option(help="Also give its coefficients over this text.")] = "",
    special: SpecialTokens = False,
    note: Annotated[str | None, typer.Option(help="Keep this note on it.")] = None,
    corpus: IndexCorpus = None,
    encoding: Encoding = None,
    tokens: IndexTokens = None,
    as_json: Json = False,
) -> None:
    """Show what triggers a neuron or feature, what it promotes, and what it is like."""
    unit = Unit.parse(unit_name)
    with model.running() as (opened, run):
        run(core.neuron_page(opened, "", unit))  # what is wrong with the name shows before the long work
        if note is not None:
            core.save_note(opened, unit, note)
        run(core.index_triggers(opened, corpus_at(corpus, encoding), tokens, neurons=unit.kind == "neuron"))
        page = run(core.neuron_page(opened, as_prompt(prompt, special), unit))
        causes = run(core.trigger_causes(opened, unit, page.triggers[0])) if page.triggers else None
        similar = run(core.similar_units(opened, unit))
    banded = [("top", page.triggers), *((f"{x.low:.0%} to {x.high:.0%}", x.triggers) for x in page.bands)]
    rows = [(band, x.coefficient, f"{x.before}[{x.token}]{x.after}") for band, triggers in banded for x in triggers]
    lists: dict[str, list[object]] = {"Suppresses": [text for text, _ in page.suppresses]}
    if causes:
        lists["The top trigger needs"] = [
            x for x, share in zip(causes.labels, causes.needed, strict=False) if share > 0.25
        ]
        lists["It is fed by"] = [each for each, _ in causes.feeders]
    lists |= {"Similar keys": [x[0] for x in similar.by_key], "Similar values": [x[0] for x in similar.by_value]}
    lines = [page.summary, page.coverage, page.error, page.note, table(("Band", "Coefficient", "Trigger"), rows)]
    lines += [f"{title}: {' '.join(map(str, items))}" for title, items in lists.items() if items]
    report(as_json, "\n".join(filter(None, lines)), **vars(page), causes=causes, similar=similar)


@app.command()
@grouped
def findings(
    model: ModelOptions,
    corpus: IndexCorpus = None,
    encoding: Encoding = None,
    tokens: IndexTokens = None,
    as_json: Json = False,
) -> None:
    """Measure, by layer, how feed-forward layers behave as key-value memories."""
    with model.running() as (opened, run):
        run(core.index_triggers(opened, corpus_at(corpus, encoding), tokens))
        found = run(core.findings(opened))
    rows = [(layer, *map(float, shares)) for layer, shares in enumerate(zip(*vars(found).values(), strict=True))]
    report(as_json, table(("Layer", "Active", "Same last token", "Value agrees"), rows), **vars(found))


@app.command()
@grouped
def lens(
    model: ModelOptions, prompt: PromptOptions, token: Token = -1, answer: Answer = "", as_json: Json = False
) -> None:
    """Show what each layer would predict, and each token's loss."""
    with model.running(prompt) as (opened, run):
        view = run(core.lens(opened, prompt.asked, token, answer))
        losses = run(core.token_surprise(opened, prompt.asked)).losses
    cells = zip(view.top, view.answer_probability.tolist(), view.answer_rank, strict=True)
    rows = [(layer, *top, probability, rank) for layer, (top, probability, rank) in enumerate(cells)]
    text = table(("Layer", *view.labels, f"P({view.answer})", "Rank"), [*rows, ("Loss", *losses.tolist(), "", "")])
    report(as_json, text, **vars(view), losses=[None, *losses[1:].tolist()])


@app.command()
@grouped
def contributions(
    model: ModelOptions,
    prompt: PromptOptions,
    token: Token = -1,
    answer: Answer = "",
    rival: Answer = "",
    as_json: Json = False,
) -> None:
    """Split the lead of a logit, over a rival's or the mean, among heads, layers and neurons."""
    with model.running(prompt) as (opened, run):
        view = run(core.contributions(opened, prompt.asked, token, answer, rival))
    report(as_json, table(("Part", view.title), [("Total", view.logit), *view.largest]), **vars(view))
