"""Commands for dictionaries of features, for directions, and for steering."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import CorpusOptions, RecordFlags
from workbench.cli.options import Json, ModelOptions, NewFolder, PromptOptions, grouped, reading
from workbench.cli.output import note, report, table
from workbench.core.errors import WorkbenchError
from workbench.core.features.options import FeatureOptions
from workbench.core.inspection.text_sets import DEFAULT_TEXTS, MOST_TEXTS, read_text_sets
from workbench.core.sampling.options import SampleOptions
from workbench.core.settings import MAX_SEED
from workbench.core.text.files import read_text

app = typer.Typer()

Site = Annotated[str, typer.Option(help="Such as blocks.6.resid_pre, or blocks.6.mlp.out.")]


def _report_dictionary(model: "core.Model", before: "core.Model", as_json: bool, path: Path | None) -> None:
    (dictionary,) = set(model.dictionaries) - set(before.dictionaries)
    assert dictionary.quality
    lines = [f"{dictionary.title}. {dictionary.quality.summary}", *[f"Saved {path}"] * bool(path)]
    about = {name: getattr(dictionary, name) for name in ("reads", "writes", "size", "scaling")}
    report(as_json, "\n".join(lines), **asdict(dictionary.quality), **about, path=path)


@app.command("train-features")
@grouped
def train_features(
    model: ModelOptions,
    out: NewFolder,
    options: FeatureOptions,
    read_as: CorpusOptions,
    corpus: Annotated[list[str] | None, typer.Argument(help="By default a run's own.")] = None,
    site: Site = "",
    resume: Annotated[bool, typer.Option(help="Go on with the run in --out.")] = False,
    as_json: Json = False,
) -> None:
    """Train a sparse autoencoder or a transcoder, and write it as SAELens does."""
    if model.patch:
        raise WorkbenchError("A dictionary learns from the weights without edits. Export the edited model first.")
    with model.running() as (opened, run):
        text = read_as.corpus(corpus) if corpus else None
        trained = run(core.train_features(opened, text, out, site, options, resume=resume))
    _report_dictionary(trained, opened, as_json, out.resolve())


@app.command()
@grouped
def dictionary(
    model: ModelOptions,
    source: Annotated[str, typer.Argument(metavar="DICTIONARY", help="A folder, or OWNER/NAME/FOLDER on the hub.")],
    site: Site = "",
    force: Annotated[bool, typer.Option(help="Take it however badly it fits the model.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write it in SAELens's layout, in a new folder.")] = None,
    as_json: Json = False,
) -> None:
    """Check how well a dictionary from SAELens or sparsify fits a model."""
    with model.running() as (opened, run):
        having = run(core.open_dictionary(opened, source, site, force))
    (found,) = set(having.dictionaries) - set(opened.dictionaries)
    _report_dictionary(having, opened, as_json, out and core.save_dictionary(found, out))


@app.command()
@grouped
def direction(
    model: ModelOptions,
    texts: Annotated[Path, typer.Argument(help="Labelled records or, with --lacking, one text on each line.")],
    records: RecordFlags,
    lacking: Annotated[Path | None, typer.Option(help="The texts that lack the concept, one on each line.")] = None,
    label: Annotated[str | None, typer.Option(help="Of the records that have the concept.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=MOST_TEXTS, help="Records of each sort.")] = DEFAULT_TEXTS,
    kind: Annotated[str, typer.Option(metavar="means|probe", help="Which direction to keep.")] = "means",
    layer: Annotated[int | None, typer.Option(help="By default the middle one, or the best probe's.")] = None,
    shade: Annotated[str, typer.Option(help="Say how far along it each token of this text lies.")] = "",
    out: Annotated[Path | None, typer.Option(help="Save it as FILE.safetensors, for --intervene.")] = None,
    as_json: Json = False,
) -> None:
    """Find a steering vector, and a linear probe for each layer, from two sets of texts."""
    if out and (out.exists() or out.suffix != ".safetensors"):
        raise WorkbenchError(f"--out must be a new file that ends in .safetensors, and {out} is not.")
    if lacking:
        having, others = (read_text(each, records.encoding).splitlines() for each in (texts, lacking))
    else:
        sets = reading(lambda: read_text_sets(texts, label, limit, **records.options), texts)
        having, others, label = sets.having, sets.lacking, sets.label
        note(sets.about)
    with model.running() as (opened, run):
        found = run(core.find_directions(opened, having, others, out.stem if out else label or texts.stem))
        chosen = found.pick(kind, layer)
        shading = run(core.shade(opened, shade, chosen)) if shade else None
    lines = [table(("Layer", "Held-out accuracy", "Shuffled labels"), [list(x.values()) for x in found.records()])]
    if shading:
        lines.append(table(("Token", "Usual sizes"), list(zip(shading.labels, shading.amounts.tolist(), strict=True))))
    path = out and chosen.save(out)
    lines += [f"Saved the direction after layer {chosen.layer} as {path}"] * bool(path)
    values = {"accuracy": found.accuracy, "control": found.control, "counts": found.counts, "layer": chosen.layer}
    report(as_json, "\n".join(lines), **values, shading=shading, path=path)


@app.command()
@grouped
def steer(
    model: ModelOptions,
    prompt: PromptOptions,
    max_tokens: Annotated[int, typer.Option(min=1, help="The length of each sample.")] = 40,
    temperature: float = 0.8,
    seed: Annotated[int | None, typer.Option(min=0, max=MAX_SEED, help="Both samples share it.")] = None,
    as_json: Json = False,
) -> None:
    """Sample with and without the interventions, and measure what they cost in perplexity."""
    if not prompt.intervene:
        raise WorkbenchError("Say what to steer by, as in --intervene L6.N12+3.")
    options = SampleOptions(max_tokens=max_tokens, temperature=temperature, seed=seed)
    with model.running(prompt) as (opened, run):
        both = run(core.compare_samples(opened, opened.with_interventions(()), prompt.asked, options))
        before, after = run(core.steering_cost(opened))
    steered, plain = (each.sample.text for each in both)
    text = f"Steered: {steered}\nPlain: {plain}\nPerplexity on the model's usual text: {before:.1f} → {after:.1f}"
    report(
        as_json,
        text,
        steered=steered,
        plain=plain,
        perplexity_before=before,
        perplexity_after=after,
        seed=both[0].sample.seed,
    )
