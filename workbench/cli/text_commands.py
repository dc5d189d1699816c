"""Commands on tokenizers and corpora. They import their core when run, to keep the others' start short."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import Column, CorpusOptions, Encoding, Sources, corpus_at
from workbench.cli.options import Json, NewFolder, SpecialTokens, TokenizerName, grouped
from workbench.cli.output import note, report, table, watching
from workbench.core.events import drain
from workbench.core.text.corpus import survey

app = typer.Typer()


@app.command()
def tokenize(
    tokenizer: TokenizerName,
    file: Path,
    special: SpecialTokens = False,
    raw: Annotated[
        bool, typer.Option(help="Take the file's characters as they are: markup, records, line endings.")
    ] = False,
    encoding: Encoding = None,
    column: Column = None,
    as_json: Json = False,
) -> None:
    """Print the token ids of a file's text."""
    from workbench.core.text.files import read_text
    from workbench.core.text.readers import read_whole
    from workbench.core.text.token_store import encode_long

    remarks: list[str] = []
    text = read_text(file, encoding, newline="") if raw else read_whole(file, encoding, column, remarks=remarks)
    for remark in remarks:
        note(remark)
    with watching() as on_event:
        ids = encode_long(drain(core.open_tokenizer(tokenizer, [text]), on_event), text, special).tolist()
    report(as_json, "" if as_json else " ".join(map(str, ids)), ids=ids)


@app.command()
def merges(tokenizer: TokenizerName, text: str, as_json: Json = False) -> None:
    """Replay the BPE merges of a text in rank order."""
    from workbench.core.text.merges import replay

    with watching() as on_event:
        opened = drain(core.open_tokenizer(tokenizer, [text]), on_event)
    ids = opened.encode(text)
    story = replay(opened, ids)
    ranks = [None, *(step[0].node.rank for step in story.steps)]
    states = [[token for token, _ in story.after(count)] for count in range(len(ranks))]
    rows = [
        ("" if rank is None else rank, " ".join(map(opened.label, state)))
        for rank, state in zip(ranks, states, strict=True)
    ]
    steps = [{"rank": rank, "ids": state} for rank, state in zip(ranks, states, strict=True)]
    report(as_json, table(("Rank", "Tokens"), rows), ids=ids, steps=steps)


@app.command()
def vocabulary(
    tokenizer: TokenizerName,
    search: Annotated[str, typer.Option(help="Text that a token must hold, or an id.")] = "",
    sort: Annotated[str, typer.Option(help="rank, length or frequency.")] = "rank",
    corpus: Annotated[Path | None, typer.Option(help="Count each token in this file or folder.")] = None,
    encoding: Encoding = None,
    limit: Annotated[int, typer.Option(min=0, help="Print this many rows.")] = 50,
    as_json: Json = False,
) -> None:
    """Search and sort a vocabulary."""
    from workbench.core.text.vocabulary import COLUMNS, browse

    with watching() as on_event:
        opened = drain(core.open_tokenizer(tokenizer), on_event)
        counted = corpus_at(corpus, encoding)
        split = counted and drain(core.encode_corpus(counted, opened), on_event)
    listing = browse(opened, search, sort, split.counts(opened.vocab_size) if split else None)
    rows = [listing[row] for row in range(min(limit, len(listing)))]
    tokens = [dict(zip(map(str.lower, COLUMNS), row, strict=True)) for row in rows]
    report(as_json, table(COLUMNS, rows), matches=len(listing), tokens=tokens)


@app.command()
def cost(
    files: Annotated[list[Path] | None, typer.Argument(help="Parallel files, one a language.")] = None,
    tokenizer: Annotated[list[str] | None, typer.Option(help="May be repeated; by default, gpt2.")] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Count tokens for the same content across languages."""
    from workbench.core.text.language_cost import BUILT_IN_NOTE, language_costs, parallel_texts

    texts = parallel_texts(files or (), encoding)
    lines = [line for each in texts.values() for line in each]
    with watching() as on_event:
        opened = [drain(core.open_tokenizer(name, lines), on_event) for name in tokenizer or ["gpt2"]]
        costs = drain(language_costs(opened, texts), on_event)
    report(as_json, table(costs.table[0], costs.table[1:]) + f"\n{BUILT_IN_NOTE}" * (not files), **asdict(costs))


@app.command()
@grouped
def corpus(
    corpus_options: CorpusOptions,
    sources: Sources,
    tokenizer: Annotated[str | None, typer.Option(help="Also encode it, and cache the ids.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes which documents are held out.")] = 0,
    as_json: Json = False,
) -> None:
    """List a corpus's files, and what cleaning would drop."""
    chosen, encoded = corpus_options.corpus(sources), {}
    with watching() as on_event:
        surveyed = drain(survey(chosen), on_event)
        surveyed.check()
        text = surveyed.summary()
        if tokenizer:
            opened = drain(core.open_tokenizer(tokenizer, surveyed.blocks(), surveyed.documents["kept"] > 1), on_event)
            split = drain(core.encode_corpus(chosen, opened, seed, surveyed), on_event)
            encoded = {
                "train_tokens": len(split.train),
                "validation_tokens": len(split.validation),
                "path": str(split.folder),
            }
            text += f"\n{len(split.train):,} training and {len(split.validation):,} validation tokens in {split.folder}"
    rows = [
        (str(file.path), file.size, file.encoding or "", file.kept, file.skipped or "", " ".join(file.remarks))
        for file in surveyed.files
    ]
    names = "path", "bytes", "encoding", "documents", "skipped", "notes"
    report(
        as_json,
        f"{table([name.title() for name in names], rows)}\n{text}",
        files=[dict(zip(names, row, strict=True)) for row in rows],
        documents=surveyed.documents,
        characters=surveyed.characters,
        **encoded,
    )


@app.command("layouts")
def list_layouts(as_json: Json = False) -> None:
    """List the layouts of record files, with the fields that each needs."""
    from workbench.core.text.layouts import layouts

    def usual(names: str) -> str:
        return "|".join(names.split("|")[:2]) + "|…" * (names.count("|") > 1)

    rows = [(each.name, each.kind, ", ".join(map(usual, each.fields.values()))) for each in layouts()]
    report(as_json, table(("Layout", "Kind", "Fields"), rows), layouts=layouts())


@app.command("train-tokenizer")
@grouped
def train_tokenizer(
    corpus_options: CorpusOptions,
    sources: Sources,
    out: NewFolder,
    kind: Annotated[str, typer.Option(help="bpe, wordpiece or unigram.")] = "bpe",
    size: Annotated[int, typer.Option(help="How many tokens to learn.")] = 4096,
    curve: Annotated[bool, typer.Option(help="Also learn four smaller ones, to compare compression.")] = True,
    as_json: Json = False,
) -> None:
    """Learn a vocabulary from a corpus."""
    chosen = corpus_options.corpus(sources)
    with watching() as on_event:
        learned = drain(core.train_tokenizer(chosen, kind, size, out, curve), on_event)
    rows = [(point.vocab_size, f"{point.bytes_per_token:.3f}", f"{point.unknown_share:.2%}") for point in learned.curve]
    report(
        as_json,
        f"{table(('Size', 'Bytes per token', 'Unknown'), rows)}\nSaved in {out.resolve()}",
        path=str(out.resolve()),
        vocab_size=learned.tokenizer.vocab_size,
        curve=[asdict(point) for point in learned.curve],
    )
