"""Commands that ask why a model gives an answer."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import RecordFlags
from workbench.cli.inspection_commands import Answer
from workbench.cli.options import Json, ModelOptions, PromptOptions, Runner, grouped, reading
from workbench.cli.output import note, report, table
from workbench.core.circuits.behavior import DEFAULT_PAIRS, MAX_PAIRS, Behavior, behavior, read_pairs
from workbench.core.circuits.graph_view import check_suffix
from workbench.core.circuits.views import PATCHED, Effect, Grid, Outset
from workbench.core.errors import WorkbenchError
from workbench.core.model.sites import Unit

app = typer.Typer()

_SLOTS = 'Make many pairs by varying words or {names}: "Mary, John = Tom, Anna, Paul; store = park, zoo".'


@dataclass(frozen=True)
class PromptOrNone(PromptOptions):
    text: Annotated[str, typer.Argument(metavar="PROMPT")] = ""


@dataclass(frozen=True)
class ContrastOptions:
    contrast: Annotated[str, typer.Option(help="The prompt with a change that changes the answer.")] = ""
    answer: Answer = ""
    rival: Answer = ""
    noise: Annotated[list[int] | None, typer.Option(help="With no contrast: a position to noise. May be repeated.")] = (
        None
    )

    def behavior(self, prompt: PromptOptions, slots: str = "", count: int = DEFAULT_PAIRS) -> Behavior:
        words = prompt.text, self.contrast, self.answer, self.rival
        return behavior(*words, slots=slots, count=count, noise=self.noise or (), special=prompt.special)


def _about(outset: Outset) -> str:
    return " ".join(filter(None, [outset.summary, outset.doubt, outset.tokens.note]))


def _ranking(outset: Outset, effects: list[Effect], limit: int) -> str:
    rows = [(x.part, x.by, x.value, *[f"± {x.margin:.2g}"] * (outset.count > 1)) for x in effects[:limit]]
    headers = "Part", "By", "Change in the lead", *["95% interval"] * (outset.count > 1)
    return f"{_about(outset)}\n{table(headers, rows)}"


def _grid(grid: Grid) -> str:
    rows = [(name, *values) for name, values in zip(grid.rows, grid.values.tolist(), strict=True)]
    return f"{grid.title}: {grid.axes[2]}\n{table((' / '.join(grid.axes[:2]), *grid.columns), rows)}"


def _outset_values(outset: Outset) -> dict[str, object]:
    return {name: value for name, value in vars(outset).items() if name != "tokens"} | vars(outset.tokens)


def _across_checkpoints(model: "core.Model", asked: Behavior, run: Runner, as_json: bool) -> None:
    found = run(core.formation(model, asked, core.checkpoints_of(model)))
    rows = list(zip(found.steps, *found.curves.values(), strict=True))
    report(as_json, table(("Step", "Prompt", "Contrast", *found.effects), rows), **vars(found))


@app.command()
@grouped
def circuit(
    model: ModelOptions,
    prompt: PromptOrNone,
    against: ContrastOptions,
    records: RecordFlags,
    by: Annotated[str, typer.Option(metavar="|".join(PATCHED), help="What is patched.")] = "heads",
    denoise: Annotated[bool, typer.Option(help="Run the contrast, and restore each part from the prompt.")] = False,
    into: Annotated[str | None, typer.Option(help="Patch the paths into this head, such as L9.H9.")] = None,
    checkpoints: Annotated[bool, typer.Option(help="Measure the main heads at each checkpoint of a run.")] = False,
    slots: Annotated[str, typer.Option(help=_SLOTS)] = "",
    pairs: Annotated[Path | None, typer.Option(help="A file of pairs, in place of PROMPT.")] = None,
    count: Annotated[int | None, typer.Option(min=1, max=MAX_PAIRS, help="Take this many pairs.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Print this many parts.")] = 16,
    as_json: Json = False,
) -> None:
    """Find the parts that matter to an answer, by patching each from a contrast."""
    if bool(pairs) == bool(prompt.text) or (pairs and (slots or against != ContrastOptions())):
        raise WorkbenchError("Give either a PROMPT, with its contrast, answers and slots, or --pairs.")
    if bool(into) + checkpoints + (by != "heads") > 1 or (checkpoints and denoise):
        raise WorkbenchError("Give only one of --by, --into and --checkpoints. The last takes no --denoise.")
    asked = against.behavior(prompt, slots, count or DEFAULT_PAIRS)
    if pairs:
        found = reading(lambda: read_pairs(pairs, count, **records.options), pairs)
        for notice in found.notices():
            note(vars(notice)["text"])
        asked = replace(asked, pairs=tuple(found.items))
    with model.running(prompt) as (opened, run):
        if checkpoints:
            _across_checkpoints(opened, asked, run, as_json)
        elif into:
            paths = run(core.path_effects(opened, asked, Unit.parse(into, "head"), denoise))
            first, maps = paths.query, {each.by: each.exact for each in paths.inputs}
            values = {"columns": first.columns, "effects": paths.records(), "seconds": first.seconds}
            report(
                as_json, _ranking(first.outset, paths.ranked, limit), **_outset_values(first.outset), **maps, **values
            )
        else:
            effects = run(core.patch_effects(opened, asked, by, denoise))
            values = {by: effects.exact, "estimate": effects.estimate, "margins": effects.margins}
            values |= {"columns": effects.columns, "effects": effects.records(), "seconds": effects.seconds}
            report(as_json, _ranking(effects.outset, effects.ranked, limit), **_outset_values(effects.outset), **values)


@app.command()
@grouped
def graph(
    model: ModelOptions,
    prompt: PromptOptions,
    against: ContrastOptions,
    size: Annotated[int | None, typer.Option(min=0, help="About this many nodes.")] = None,
    knock_out: Annotated[list[str] | None, typer.Option(help="A node, such as L9.H9@13. May be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save it as FILE.svg or FILE.json.")] = None,
    as_json: Json = False,
) -> None:
    """Find the few heads and neurons that carry an answer, and measure how much they explain."""
    asked, extra = against.behavior(prompt), dict[str, object]()
    if out:
        check_suffix(out)
    with model.running(prompt) as (opened, run):
        found = run(core.circuit_graph(opened, asked))
        found = found if size is None else found.resized(size)
        rows = [(x.id, x.effect, x.reads, x.writes) for x in found.nodes]
        lines = [
            _about(found.outset),
            f"{found.summary} {found.advice}",
            table(("Node", "Effect", "Reads", "Writes"), rows),
        ]
        if knock_out:
            found = replace(found, knocked_out=frozenset(found.node(each).id for each in knock_out))
            extra["knockout"] = left = run(core.knock_out(opened, asked, found, knock_out))
            lines += [
                f"Knocked out, the lead is {left.metric:.2f}.",
                table(("Token", "Before", "After"), left.probabilities),
            ]
    if out:
        extra["path"] = found.save(out)
        lines.append(f"Saved {extra['path']}")
    report(as_json, "\n".join(lines), **found.as_json(), **extra)


@app.command()
@grouped
def weights(
    model: ModelOptions,
    prompt: PromptOptions,
    head: Annotated[str, typer.Argument(help="Such as L9.H9.")],
    as_json: Json = False,
) -> None:
    """Show a head's QK and OV circuits over a text's tokens, and how it composes with earlier heads."""
    with model.running(prompt) as (opened, run):
        found = run(core.head_weights(opened, prompt.asked, Unit.parse(head, "head")))
    promotes = table(("Reading", "Promotes"), [(token, " ".join(each)) for token, each in found.promotes.items()])
    report(as_json, "\n\n".join([found.summary, promotes, *map(_grid, found.grids.values())]), **vars(found))


@app.command()
@grouped
def diff(
    model: ModelOptions,
    prompt: PromptOptions,
    against: Annotated[str | None, typer.Option(help="Another model. By default, this one unchanged.")] = None,
    step: Annotated[int | None, typer.Option(help="Compare with this checkpoint of the model's run.")] = None,
    as_json: Json = False,
) -> None:
    """Show where two models differ on a prompt: weights, residuals, lens, attention and neurons."""
    if bool(against) + (step is not None) != 1 and (against or not (model.patch or prompt.intervene)):
        raise WorkbenchError("Say what to compare with: one of --against and --step, or the model without its --patch.")
    with model.running(prompt) as (opened, run):
        other, steps = opened.base, core.checkpoints_of(opened)
        if against:
            other = run(core.open_model(against, model.device, model.dtype))
        elif step is not None:
            if step not in steps:
                raise WorkbenchError(f"There is no checkpoint at step {step}. There are: {list(steps) or 'none'}.")
            other = steps[step]()
        found = run(core.differences(opened, other, prompt.asked))
    text = "\n\n".join([found.summary, *map(_grid, found.grids.values())])
    report(as_json, text, **vars(found), origin=found.origin)
