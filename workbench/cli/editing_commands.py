"""Commands that find a fact in a model, and rewrite it."""

import shlex
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench import core
from workbench.cli.corpus_options import RecordFlags, corpus_at
from workbench.cli.options import Json, Limit, ModelOptions, Runner, SpecialTokens, from_setting, grouped, reading
from workbench.cli.output import note, report, table
from workbench.core.editing.findings import EXAMPLE_COLUMNS, PROBE_COLUMNS, RIVAL_COLUMNS, Report, own_check
from workbench.core.editing.request import Edited, EditOptions
from workbench.core.editing.scores import Scores, score_table
from workbench.core.errors import WorkbenchError
from workbench.core.settings import described, parsed
from workbench.core.storage import require_unused
from workbench.core.text.fact_files import preview_facts, read_fact_file
from workbench.core.text.facts import Fact, find_subject
from workbench.core.text.prompts import as_prompt
from workbench.core.text.records import Items

app = typer.Typer()
_WIDTHS = 10, 48, 16, 16, 12, 12, 40  # the most characters in each column of a report

OptionalPrompt = Annotated[str | None, typer.Argument(metavar="[PROMPT]")]
Subject = Annotated[str, typer.Option(help="The words in the prompt that the fact is about.")]
Facts = Annotated[Path | None, typer.Option(help="A fact file or hf:NAME:SPLIT, in place of PROMPT.")]


def _listed(name: str) -> Any:
    return typer.Option("", help=f"{described(EditOptions)[name].help} With --each, a list such as A,B.")


def _one_source(prompt: str | None, subject: str, facts: Path | None) -> None:
    if (prompt is None) == (facts is None):
        raise WorkbenchError("Give either a PROMPT or --facts FILE.")
    if prompt is not None:
        find_subject(prompt, subject)


@app.command()
@grouped
def trace(
    model: ModelOptions,
    records: RecordFlags,
    prompt: OptionalPrompt = None,
    subject: Subject = "",
    answer: Annotated[str, typer.Option(help="The true answer; by default the model's own.")] = "",
    special: SpecialTokens = False,
    facts: Facts = None,
    limit: Limit = None,
    seed: Annotated[int, typer.Option(help="Fixes the noise.", min=0, max=2**31 - 1)] = 0,
    examples: Annotated[bool, typer.Option("--examples", help="List facts that trace well on this model.")] = False,
    as_json: Json = False,
) -> None:
    """Find where a fact is recalled, by causal tracing."""
    if examples:
        if prompt or facts:
            raise WorkbenchError("--examples takes neither a PROMPT nor --facts.")
        with model.running() as (opened, run):
            known = run(core.edit_examples(opened))
        rows = [[*each.cells, each.fact.subject] for each in known]
        text = table([*EXAMPLE_COLUMNS, "Subject"], rows) if rows else "This model knows no example fact well enough."
        report(as_json, text, examples=known)
        return
    _one_source(prompt, subject, facts)
    found = facts and reading(partial(read_fact_file, facts, limit, "answer", **records.options), facts)
    with model.running() as (opened, run):
        if found:
            mean = run(core.trace_facts(opened, found, seed))
            labels, maps, values = list(mean.roles), mean.effects, {**vars(mean), **mean.effects}
            title = f"The mean rise in probability, over the {mean.known} of {mean.asked} facts that the model knows"
        else:
            one = run(core.trace(opened, as_prompt(prompt or "", special), subject, answer, seed))
            labels, maps, values = one.labels, one.maps, {**vars(one), **one.maps, "doubt": one.doubt}
            values["blurred"] = one.corrupted  # its name in the first release
            title = f"P({one.answer}) is {one.clean:.1%}, and {one.corrupted:.1%} with the subject corrupted"
            if one.doubt:
                note(one.doubt)
    tables = [
        table(
            [kind, *range(cells.shape[1])],
            [[name, *(f"{x:.2f}" for x in row)] for name, row in zip(labels, cells, strict=True)],
        )
        for kind, cells in maps.items()
    ]
    report(as_json, "\n\n".join([title, *tables]), **{k: v for k, v in values.items() if k not in ("maps", "effects")})


@app.command()
@grouped
def edit(
    model: ModelOptions,
    records: RecordFlags,
    prompt: OptionalPrompt = None,
    subject: Subject = "",
    target: Annotated[str, typer.Option(help="The new answer.")] = "",
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for the edited model.")] = None,
    save_patch: Annotated[Path | None, typer.Option(help="A new file for the edits alone.")] = None,
    show_report: Annotated[bool, typer.Option("--report", help="Also show what else moved.")] = False,
    probe: Annotated[
        list[str] | None, typer.Option(help="For the report: 'PROMPT -> follow', '-> stay' or '-> ANSWER'. Repeatable.")
    ] = None,
    protect: Annotated[
        list[str] | None, typer.Option(help="A subject that must get nothing of the edit. Repeatable.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Try every method on the fact, and keep none.")] = False,
    facts: Facts = None,
    limit: Limit = None,
    plan: Annotated[bool, typer.Option("--plan", help="Show how the fact file is read; do not edit.")] = False,
    each: Annotated[bool, typer.Option("--each", help="Score each fact of the file alone, and keep none.")] = False,
    log: Annotated[Path | None, typer.Option(help="With --each: JSON Lines to append to, and to resume from.")] = None,
    method: str = _listed("method"),
    preset: str = _listed("preset"),
    layer: str = _listed("layer"),
    seed: str = _listed("seed"),
    steps: int = from_setting(EditOptions, "steps"),
    corpus: Annotated[str | None, typer.Option(help="A file or folder to measure the key statistics on.")] = None,
    force: Annotated[bool, typer.Option(help="Keep an edit even if it fails or does damage.")] = False,
    as_json: Json = False,
) -> None:
    """Rewrite one fact or a file of them, and save or score the result."""
    _one_source(prompt, subject, facts)
    found = reading(partial(read_fact_file, facts, limit, **records.options), facts) if facts else None
    if plan:
        _show_plan(found, as_json)
        return
    text_for_keys = corpus_at(corpus, records.encoding) if records.encoding else corpus
    lists = {"method": method, "preset": preset, "layer": layer, "seed": seed}
    variants = [
        EditOptions(
            **parsed(EditOptions, dict(zip(lists, texts, strict=True))),
            steps=steps,
            corpus=text_for_keys,
            protect=protect or (),
        )
        for texts in product(*(text.split(",") for text in lists.values()))
    ]
    if (each or log or len(variants) > 1) and not (each and facts):
        raise WorkbenchError("--each, --log and lists of settings go together with --facts FILE --each.")
    if facts and (compare or probe or show_report):
        raise WorkbenchError("--compare, --report and --probe are for one PROMPT, not for --facts.")
    for line in filter(str.strip, probe or ()):
        own_check(line, target)
    if bool(out or save_patch) == (each or compare):
        raise WorkbenchError("Either keep the edit with --out or --save-patch, or try it with --each or --compare.")
    if out:
        require_unused(out)
    if save_patch and save_patch.exists():
        raise WorkbenchError(f"{save_patch} already exists. Choose another name.")
    with model.running() as (opened, run):
        if out:
            core.require_hub_design(opened)  # before the work, not after it
        if found and each:
            rows = run(core.score_each(opened, found, variants, log, force))
            report(as_json, _score_text(rows), **_score_values(rows[0]), variants=list(map(_score_values, rows)))
            return
        if compare:
            rivals = run(core.compare_methods(opened, prompt or "", subject, target, variants[0], probe or ()))
            report(as_json, table(RIVAL_COLUMNS, [rival.cells for rival in rivals]), methods=rivals)
            return
        if found:
            result: Any = run(core.keep_facts(opened, found, variants[0]))
            text = f"{_score_text([result.scores])}\n{len(result.missed)} new answers are not the likeliest."
            values = {**_score_values(result.scores), "missed": result.missed}
        else:
            result = run(core.edit(opened, prompt or "", subject, target, variants[0]))
            moved = (
                run(core.edit_report(result.model, probe or (), options=variants[0])) if show_report or probe else None
            )
            text, values = _described(result, moved)
        if result.fault and not force:
            raise WorkbenchError(f"{result.fault} Try another layer, or force it.")
        path = _save(run, result.model, out, save_patch)
    was, now = result.perplexity_before, result.perplexity_after
    text += f"\nPerplexity on other text: {was:.2f} before, {now:.2f} after. Saved in {path}"
    report(as_json, text, **values, perplexity_before=was, perplexity_after=now, path=str(path))


def _show_plan(found: Items[Fact] | None, as_json: bool) -> None:
    if not (found and found.layout):
        raise WorkbenchError("--plan shows how a file is read, so it needs --facts FILE.")
    values = {"layout": found.layout.name, "unused": sorted(found.unused), "problems": found.problems}
    report(as_json, preview_facts(found), **values, facts=len(found.items), first=found.items[0])


def _save(run: Runner, model: "core.Model", out: Path | None, patch: Path | None) -> Path | None:
    saved = patch and core.save_patch(model, patch)
    return run(core.export_transformers(model, out)) if out else saved


def _described(result: Edited, moved: Report | None) -> tuple[str, dict[str, Any]]:
    before, after = result.before, result.after
    lines = [
        f"{result.made_by}: {before.said!r} became {after.said!r}; the new answer's "
        f"probability went from {before.probability:.1%} to {after.probability:.1%} in {result.seconds:.1f} s.",
        f"Layer {result.layer}: {result.layer_reason}.",
    ]
    values = {
        "layer": result.layer,
        "variant": result.variant,
        "preset": result.preset,
        "before": before.probability,
        "after": after.probability,
    }
    values |= {"answer_before": before.said, "answer_after": after.said, "seconds": result.seconds}
    if moved:
        rows = [list(map(_one_line, each.cells, _WIDTHS)) for each in moved.worst_first]
        remedy = " ".join(
            f"--protect {shlex.quote(each)}" for each in moved.harmed if result.variant.startswith("rank-one")
        )
        lines = [moved.worst, *[f"To spare what was harmed, add: {remedy}"] * bool(remedy), *lines]
        lines += [table(PROBE_COLUMNS, rows), f"Before: {moved.text_before!r}", f"After: {moved.text_after!r}"]
        lines.append(f"Most changed: {', '.join(str(n) for n, _ in moved.memories)}")
        values |= {
            name: getattr(moved, name)
            for name in ("worst", "harmed", "memories", "samples", "text_before", "text_after")
        }
        values["probes"] = [{**vars(each), "verdict": each.verdict} for each in moved.probes]
    return "\n".join(lines), values


def _one_line(text: str, width: int) -> str:
    return repr(text if len(text) <= width else text[: width - 1] + "…")[1:-1]


def _score_text(rows: list[Scores]) -> str:
    """Turned on its side, as it has more columns than a terminal."""
    header, *lines = zip(*score_table(rows), strict=True)
    return table(header, lines)


def _score_values(scores: Scores) -> dict[str, Any]:
    stored = asdict(scores)
    after, before = stored.pop("after"), stored.pop("before")
    return {
        **{name: each and each["value"] for name, each in after.items()},
        **stored,
        "intervals": {name: each and [each["low"], each["high"]] for name, each in after.items()},
        "unedited": {name: each and each["value"] for name, each in before.items()},
    }
