import gzip
import json
import random
import re

import docx
import numpy as np
import pytest

import workbench
from tests.support import awkward_text, shared
from workbench import WorkbenchError, text
from workbench.core.text import files, token_store
from workbench.core.text.json_tokenizer import byte_tokenizer
from workbench.core.text.readers import read_whole
from workbench.text import Cleaning, Corpus, CorpusSource

TEXTS = ["El niño llegó a España; después, cantó.", 'She said "hi",\nand left.']
CSV = 'id,text\n1,"El niño llegó a España; después, cantó."\n2,"She said ""hi"",\nand left."\n'
RECORDS = [{"id": n, "text": each} for n, each in enumerate(TEXTS)]
SAVED = {
    "plain.txt": "\n\n".join(TEXTS),
    "lines.jsonl": "\n\n".join(json.dumps(each, ensure_ascii=False) for each in RECORDS) + "\n\n",
    "list.JSON": json.dumps(RECORDS, indent=1, ensure_ascii=False),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "really-lines.json": "\n".join(map(json.dumps, RECORDS)),
    "table.csv": CSV,
    "semicolons.csv": "My corpus\n\n"
    + CSV.replace("id,text", "Id; TEXT ").replace('1,"', '1;"').replace('2,"', ';\n2;"'),
    "table.tsv": CSV.replace("id,", "id\t").replace('1,"', '1\t"').replace('2,"', '2\t"'),
    "one-column.csv": 'Text\nEl niño llegó a España; después, cantó.\n"She said ""hi"",\nand left."\n',
}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def documents_in(ids):
    return [bytes(part[:-1].tolist()).decode() for part in np.split(ids, np.flatnonzero(ids == 256) + 1)[:-1]]


def prose(rng, words=80):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 8))) for _ in range(words))


def jsonl(path, texts):
    return save(path, "".join(json.dumps({"text": each}) + "\n" for each in texts))


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_text(name, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        for ending in ("\n", "\r\n"):
            data = SAVED[name].replace("\n", ending).encode(encoding)
            assert read_whole(save(tmp_path / "é x" / name, data)) == "\n\n".join(TEXTS)
            assert read_whole(save(tmp_path / f"{name}.gz", gzip.compress(data))) == "\n\n".join(TEXTS)


def test_utf8_is_never_misread(tmp_path):
    rng = random.Random(0)
    samples = re.findall("Sample: (.*)", shared("tokenizers/expected-ids.txt").read_text(encoding="utf-8"))
    samples += [path.read_text(encoding="utf-8")[:size] for path in shared("languages").iterdir() for size in (3, 500)]
    for each in [*samples, *(f"a{awkward_text(rng)}" for _ in range(300)), "^" * 1000, "é", "# coding: cp1252\né"]:
        assert files.read_text(save(tmp_path / "a.txt", each), newline="") == each


def test_another_encoding_is_detected_or_named(tmp_path):
    russian = shared("languages/rus_Cyrl.txt").read_text(encoding="utf-8")[:2000]
    path = save(tmp_path / "a.txt", russian.encode("cp1251", "replace"))
    assert read_whole(path)[:50] == read_whole(path, "cp1251")[:50] == russian[:50] != read_whole(path, "koi8-r")[:50]
    assert read_whole(save(path, "it’s “fine”".encode("cp1252"))) == "it’s “fine”"
    assert read_whole(save(path, "\x1b[31mé\x1b[0m")) == "\x1b[31mé\x1b[0m"


def test_a_file_longer_than_the_encoding_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SAMPLE_BYTES", 1000)
    for encoding in ("utf-8", "utf-16"):
        assert read_whole(save(tmp_path / "a.txt", ("日本語です。\n" * 300).encode(encoding))) == "日本語です。\n" * 300
    with pytest.raises(WorkbenchError, match="not utf-8 throughout"):
        read_whole(save(tmp_path / "a.txt", b"plain words " * 100 + b"caf\xe9"))


def test_html_docx_and_pdf(tmp_path, qapp):
    from PySide6.QtGui import QPdfWriter, QTextDocument

    page = "<html><head><style>p {}</style><script>x()</script></head><body><p>Caf&eacute; <b>au</b>\n lait</p></body>"
    assert read_whole(save(tmp_path / "a.html", page)) == "Café au lait"
    document = docx.Document()
    document.add_paragraph("Café au lait")
    for cell, word in zip(document.add_table(1, 2).rows[0].cells, ("one", "two"), strict=True):
        cell.text = word
    document.save(tmp_path / "a.docx")
    assert read_whole(tmp_path / "a.docx") == "Café au lait\none\ttwo"
    QTextDocument("Café au lait").print_(QPdfWriter(str(tmp_path / "a.pdf")))
    assert read_whole(tmp_path / "a.pdf").split() == ["Café", "au", "lait", "1"]  # Qt numbers the page


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b"\n', "a.jsonl, line 3"),
        ("a.jsonl", '{"text": "a"}\n{"title": "b"}\n', "line 2: the record has no text under 'text'"),
        ("a.jsonl", '{"text": "\\ud800"}\n', "line 1: the text has a lone surrogate"),
        ("a.jsonl", '{"q": "a", "a": "b"}\n', "it has q, a"),
        ("a.json", '[\n{"text": "a"},\n{"text": null}\n]', "a.json, line 3"),
        ("a.json", '[\n{"text": "a"}\n{"text": "b"}]', "a.json, line 3"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,one, two\n', "a.csv, line 4"),
        ("a.csv", 'id,text\n1,a\n2,"never closed\n3,c\n', "a.csv, line 3"),
        ("a.csv", "id,text\n1\n", "a.csv, line 2"),
        ("a.txt.gz", "not gzip", "damaged gzip"),
        ("a.pdf", "not a pdf", "not a PDF"),
        ("a.docx", "not a docx", "not a real DOCX"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    with pytest.raises(WorkbenchError, match=cause):
        text.encode_corpus(save(tmp_path / name, content), byte_tokenizer())


def test_real_record_files():
    dev = text.survey(shared("tasks/sst2_dev.tsv"))
    lambada = text.survey(Corpus((CorpusSource(shared("tasks/lambada_openai.jsonl")),), column="Context"))
    assert (dev.documents, lambada.documents) == ({"kept": 872}, {"kept": 5153})


def test_quotes_in_a_bare_tsv_are_text(tmp_path):
    assert (
        read_whole(save(tmp_path / "a.tsv", 'text\tn\n"Hi," she said\t1\n"unclosed\t2\n'))
        == '"Hi," she said\n\n"unclosed'
    )


def test_a_folder_lists_what_it_skips_and_why(tmp_path):
    for name, content in {
        "a.md": "# Notes",
        "src/b.py": "x = 1",
        "c.png": b"\x89PNG\0\0\1",
        "d.log": "noise",
        "package.json": '{"name": "x"}',
        ".secret": "no",
        ".git/config": "no",
    }.items():
        save(tmp_path / "in" / name, content)
    surveyed = text.survey(Corpus((CorpusSource(tmp_path / "in"),), exclude=("*.log",)))
    skipped = {file.path.name: file.skipped for file in surveyed.files}
    assert skipped.keys() == {"a.md", "b.py", "c.png", "d.log", "package.json"}
    assert ("binary" in skipped["c.png"], "no column" in skipped["package.json"], skipped["d.log"]) == (
        True,
        True,
        "excluded",
    )
    assert list(surveyed.blocks()) == ["# Notes", "x = 1"]


def test_cleaning_reports_what_it_drops(tmp_path):
    rng = random.Random(0)
    good = [prose(rng, 200) for _ in range(20)]
    path = jsonl(
        tmp_path / "a.jsonl", [*good, good[0], good[1] + " and more", "hi", " ", "spam eggs " * 200, prose(rng, 900)]
    )
    surveyed = text.survey(Corpus((CorpusSource(path),), cleaning=Cleaning(max_characters=3000)))
    dropped = "exact duplicate", "near duplicate", "too short", "empty", "repetitive", "too long"
    assert surveyed.documents == {"kept": 20, **dict.fromkeys(dropped, 1)}
    assert list(surveyed.blocks()) == good
    assert surveyed.characters["kept"] == sum(map(len, good))


@pytest.mark.parametrize("seed", range(4))
def test_documents_stay_whole_and_with_their_duplicates(tmp_path, seed):
    rng = random.Random(seed)
    originals = [prose(rng, 150) for _ in range(60)]
    everything = originals + originals[:30] + [each + " end" for each in originals[20:50]]
    rng.shuffle(everything)
    sources = (
        CorpusSource(jsonl(tmp_path / "a.jsonl", everything[:70])),
        CorpusSource(jsonl(tmp_path / "b.jsonl", everything[70:])),
    )
    splits = [
        text.encode_corpus(Corpus(sources), byte_tokenizer(end_token=True), seed=each) for each in (seed, seed + 1)
    ]
    train, validation = documents_in(splits[0].train), documents_in(splits[0].validation)
    assert sorted(train + validation) == sorted(everything)
    assert not {each[:40] for each in train} & {each[:40] for each in validation}
    assert 0.08 < len(validation) / len(everything) < 0.2
    assert set(validation) != set(documents_in(splits[1].validation))


def test_weights_scale_training_text_only(tmp_path):
    sources = (
        CorpusSource(save(tmp_path / "a.txt", "a" * 1000), 2.5),
        CorpusSource(save(tmp_path / "b.txt", "b" * 1000), 0.5),
    )
    split = text.encode_corpus(Corpus(sources), byte_tokenizer())
    assert np.bincount(split.train)[97:].tolist() == [2250, 450]
    assert np.bincount(split.validation)[97:].tolist() == [100, 100]


def test_a_streamed_corpus_has_the_ids_of_one_call_and_is_cached_until_it_changes(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 50_001)
    content, tokenizer = shared("corpora/wikitext2-valid.txt").read_text(encoding="utf-8"), opened("r50k_base")
    path = save(tmp_path / "a.txt", content)
    split = text.encode_corpus(path, tokenizer)
    assert isinstance(split.train, np.memmap)
    assert [*split.train.tolist(), *split.validation.tolist()] == tokenizer.encode(content)
    with monkeypatch.context() as patch:
        patch.setattr(token_store, "_encode", None)
        assert text.encode_corpus(path, tokenizer).folder == split.folder
    assert text.encode_corpus(save(path, "new text " * 9), tokenizer).train[0] == tokenizer.encode("new")[0]


def test_a_model_trained_on_documents_learns_to_stop(tmp_path):
    run = workbench.train(jsonl(tmp_path / "a.jsonl", [f"n{n}." for n in range(900)]), tmp_path / "run", steps=40)
    result = workbench.sample(run.model, "n12", temperature=0)
    assert result.ended
    assert result.text.endswith(".")
