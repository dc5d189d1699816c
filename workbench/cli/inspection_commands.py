"""Commands that look inside a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench import core
from workbench.cli.corpus_options import Encoding, corpus_at
from workbench.cli.options import Json, ModelOptions, PromptOptions, SpecialTokens, grouped
from workbench.cli.output import report, table
from workbench.core.model.sites import Unit
from workbench.core.settings import DEFAULT_INDEX_TOKENS
from workbench.core.text.prompts import as_prompt

app = typer.Typer()

Token = Annotated[int, typer.Option(help="The position to look at, from 0; negative counts from the end.")]
Answer = Annotated[str, typer.Option(help='A word, or "exact text" in double quotes. Its first token counts.')]
IndexCorpus = Annotated[Path | None, typer.Option(help="Index this text, not the run's own or the model's samples.")]
IndexTokens = Annotated[int, typer.Option(min=2, help="Index at most this many tokens.")]


def _neuron_table(neurons: Sequence[Any], score: str) -> str:
    rows = [(n.unit, n.coefficient, n.score, " ".join(text for text, _ in n.promotes)) for n in neurons]
    return table(("Neuron", "Coefficient", score, "Its value promotes"), rows)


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
    as_json: Json = False,
) -> None:
    """List the neurons that fire on a token, by size or by their effect on an answer."""
    with model.running(prompt) as (opened, run):
        view = run(core.memories(opened, prompt.asked, token, layer, answer))
    report(as_json, _neuron_table(view.fired, f"Effect on {view.answer}" if view.answer else "× norm"), **vars(view))


@app.command()
@grouped
def promoters(model: ModelOptions, word: str, as_json: Json = False) -> None:
    """List the neurons whose values promote a word."""
    with model.running() as (opened, run):
        token, neurons = run(core.promoters(opened, "", word))
    report(as_json, _neuron_table(neurons, f"Cosine with {token}"), token=token, neurons=neurons)


@app.command()
@grouped
def neuron(
    model: ModelOptions,
    unit_name: Annotated[str, typer.Argument(metavar="NEURON", help="Such as L4.N200.")],
    prompt: Annotated[str, typer.Option(help="Also give its coefficients over this text.")] = "",
    special: SpecialTokens = False,
    note: Annotated[str | None, typer.Option(help="Keep this note on it.")] = None,
    corpus: IndexCorpus = None,
    encoding: Encoding = None,
    tokens: IndexTokens = DEFAULT_INDEX_TOKENS,
    as_json: Json = False,
) -> None:
    """Show what triggers a neuron and what it promotes."""
    unit = Unit.parse(unit_name, "neuron")
    with model.running() as (opened, run):
        unit.check(opened.network.config)
        if note is not None:
            core.save_note(opened, unit, note)
        run(core.index_triggers(opened, corpus_at(corpus, encoding), tokens))
        page = run(core.neuron_page(opened, as_prompt(prompt, special), unit))
    rows = [(each.coefficient, f"{each.before}[{each.token}]{each.after}") for each in page.triggers]
    lines = [table(("Coefficient", "Trigger"), rows), *filter(None, [page.note])]
    lines += [
        f"{verb}: {' '.join(text for text, _ in tokens)}"
        for verb, tokens in (("Promotes", page.promotes), ("Suppresses", page.suppresses))
    ]
    report(as_json, "\n".join(lines), **vars(page))


@app.command()
@grouped
def findings(
    model: ModelOptions,
    corpus: IndexCorpus = None,
    encoding: Encoding = None,
    tokens: IndexTokens = DEFAULT_INDEX_TOKENS,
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
