"""Data sets as they come: each layout is read whole, and the same in every format."""

import csv
import gzip
import io
import json
import random
import threading
import time
from dataclasses import replace
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

import workbench
from workbench import WorkbenchError, editing, evaluation, text, tuning
from workbench.core.evaluation.short_answers import judged
from workbench.core.evaluation.tasks import is_task
from workbench.core.events import Notice, Waiting
from workbench.core.text import files, hub_data
from workbench.core.text.json_tokenizer import byte_tokenizer
from workbench.core.text.readers import read_whole
from workbench.evaluation import TaskOptions, read_task

LAYOUTS = Path(__file__).parents[2] / "layouts"


def save(path, records, encoding="utf-8", delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        list(records[0]),
        *([json.dumps(x) if isinstance(x, list | dict) else x for x in r.values()] for r in records),
    ]
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (["My export"], [], *rows):
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".csv":
        csv.writer(table := io.StringIO(), delimiter=delimiter).writerows(rows)
        path.write_bytes(table.getvalue().encode(encoding))
    else:
        path.write_bytes("\r\n".join(json.dumps(each, ensure_ascii=False) for each in records).encode(encoding))
    return path


def asked(path, **options):
    task = read_task(path, TaskOptions(**options))
    return list(zip(task.prompts(TaskOptions()), (each.answer for each in task.examples.items), strict=True))


@pytest.fixture(scope="module")
def gpt2():
    return workbench.load("openai-community/gpt2")


@pytest.fixture(scope="module")
def chat_model():
    return workbench.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def learned(model, path, method="sft"):
    """The first record's texts, with what is learned in brackets."""
    seen = tuning.preview(model, path, tuning.TuneOptions(method=method, validation=str(path)))
    rows = ["".join(f"[{label}]" if counts else label for label, counts in row) for row in seen.tokens]
    return [
        each.replace("][", "").replace("·", " ").replace("<|im_start|>", "").replace("<|im_end|>", "|") for each in rows
    ]


@pytest.mark.parametrize(
    ("name", "first", "answers"),
    [
        (
            "siqa.jsonl",
            "Q: Noor was thirsty after the run. What will Noor do?\nA:",
            ["drink some water", "go to bed", "eat lunch"],
        ),
        (
            "passage.jsonl",
            "The ferry leaves from the north pier.\nQuestion: Where does the ferry leave from?\nAnswer:",
            ["the north pier", "red brick"],
        ),
        ("letters.csv", "The capital of England is", ["London", "Paris"]),
        ("farm_test.csv", "Question: How many wings does a cow have?\nAnswer:", ["None", "Wheat", "2"]),
        ("solutions.jsonl", "Question: To boil water,\nAnswer:", ["heat it in a pot.", "hang it in the sun."]),
        ("arc.jsonl", "Question: What do bees make?\nAnswer:", ["honey", "ice"]),
    ],
)
def test_the_sample_tasks(name, first, answers):
    found = asked(LAYOUTS / name)
    assert (is_task(LAYOUTS / name), found[0][0], [answer for _, answer in found]) == (True, first, answers)


def test_named_roles_do_not_shift_answers_that_count_from_one():
    found = asked(LAYOUTS / "siqa.jsonl", columns={"prompt": "question", "choices": "answerA,answerB,answerC"})
    assert [answer for _, answer in found] == ["drink some water", "go to bed", "eat lunch"]
    assert found[0][0].startswith("Noor was thirsty")


@pytest.mark.parametrize(("name", "rights"), [("numbers.jsonl", [False, False, True]), ("gsm.jsonl", [True, True])])
def test_numbers_are_scored_as_numbers(gpt2, name, rights):
    result = evaluation.run_task(gpt2, read_task(LAYOUTS / name, TaskOptions()), TaskOptions())
    assert [each.right for each in result.outcomes] == rights


@pytest.mark.parametrize(
    ("said", "accepted", "final", "right"),
    [
        (" 1,000.", ["1000.0"], "", True), (" $5", ["5"], "", True), (" 12", ["1/2"], "", False),
        (" 314 m", ["3.14 m"], "", False), (" The F-16!", ["f 16"], "", True), (" ) ]", ["] ]"], "", False),
        (" > )", ["> ]"], "", False), (" the Big Apple\nQ:", ["New York", "Big Apple"], "", True),
        (" 3+4=7\n#### 1,200 eggs\n9", ["1200"], "####", True), (" So 7, then 8.\nQuestion: 9", ["8"], "####", True),
        (" 8\n#### -8", ["8"], "####", False), (r" \boxed{\frac{1}{2}}.", [r"\frac {1}{2}"], "boxed", True),
        (r" \boxed{2\pi}", ["2"], "boxed", False),
    ],
)  # fmt: skip
def test_short_answers(said, accepted, final, right):
    assert judged(said, accepted, final)[1] == right


# A made-up record in each benchmark's layout, with its file's name and what it should be read as.
BENCHMARKS = {
    each.pop("name"): each for each in map(json.loads, (LAYOUTS / "benchmarks.jsonl").read_bytes().splitlines())
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_common_benchmarks(name, tmp_path):
    record, prompt, answer = BENCHMARKS[name].values()
    for suffix in ("json", "parquet")[: 1 if name == "squad-raw" else 2]:
        if suffix == "json" or name != "bigbench":  # Parquet folds the choices into columns
            assert asked(save(tmp_path / "in" / f"{name}.{suffix}", [record])) == [(prompt, answer)]


def test_a_blank_in_a_sentence_is_scored_by_what_follows_it(tiny, tmp_path):
    task = read_task(save(tmp_path / "a.jsonl", [BENCHMARKS["winogrande"]["record"]]), TaskOptions())
    expected = []
    for name in ("Al", "Bo"):
        ids = list(f"Al beat Bo so {name} smiled.".encode())
        expected.append(tiny.logits([ids[:-1]])[0, -8:].log_softmax(-1)[range(8), ids[-8:]].sum().item())
    assert evaluation.run_task(tiny, task, TaskOptions()).outcomes[0].log_probabilities == pytest.approx(
        expected, abs=1e-4
    )


def test_a_label_is_not_sentiment_and_unused_fields_are_named(tmp_path):
    rows = [{"text": f"mail {n}", "label": n % 2, "sender": "x", "empty": None} for n in range(4)]
    task = read_task(save(tmp_path / "in" / "spam.jsonl", rows), TaskOptions())
    assert (task.template, task.examples.items[1].answer, task.examples.unused) == ("{prompt}\nLabel:", "1", {"sender"})
    assert "Not used: sender" in task.preview(TaskOptions())
    assert not read_task(task.examples.path, TaskOptions(template="{sender}: {text}")).examples.unused
    assert asked(task.examples.path, labels=("negative", "positive"))[1] == ("mail 1\nSentiment:", "positive")
    five = [{"sentence": "a", "label": n} for n in range(5)]
    assert [answer for _, answer in asked(save(tmp_path / "in" / "sst5.jsonl", five))] == list("01234")


def test_a_template_that_drops_the_passage_is_told_so():
    assert read_task(LAYOUTS / "passage.jsonl", TaskOptions(template="Q: {prompt}")).examples.unused == {"{passage}"}


def test_parquet_names_its_classes(tmp_path):
    from datasets import ClassLabel, Dataset

    labelled = Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, -1]})
    labelled.cast_column("label", ClassLabel(names=["ham", "spam"])).to_parquet(tmp_path / "mail.parquet")
    task = read_task(tmp_path / "mail.parquet", TaskOptions())
    assert ([each.answer for each in task.examples.items], len(task.examples.problems)) == (["spam", "ham"], 1)


@pytest.mark.parametrize(
    ("records", "question", "choice", "answer"),
    [
        (
            [{"prompt": "a", "question": "b", "answer": "c"}],
            "prompt could be prompt or question",
            {"columns": {"prompt": "question"}},
            "c",
        ),
        (
            [{"text": "a", "answer": "b", "label": n} for n in (0, 1)],
            "could be read as",
            {"layout": "text and label"},
            "0",
        ),
        (
            [{"question": "q", "option1": "x", "option2": "y", "option3": "z", "answer": 2}],
            "from 0 or places from 1",
            {"key": "from-1"},
            "y",
        ),
        (
            [{"question": "q", "one": "x", "two": "y", "answer": "B"}],
            "are letters",
            {"columns": {"choices": "one,two"}},
            "y",
        ),
    ],
)
def test_an_ambiguous_file_is_asked_about(records, question, choice, answer, tmp_path):
    with pytest.raises(WorkbenchError, match=question):
        asked(save(tmp_path / "a.jsonl", records))
    assert asked(tmp_path / "a.jsonl", **choice)[0][1] == answer


def test_labels_in_any_notation_and_a_totals_row(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,1e+00\nb,0.000E+00\nc,1\nd,1.0\nTotal,3\n")
    found = read_task(tmp_path / "a.csv", TaskOptions()).examples
    assert ([x.answer for x in found.items], found.problems) == (list("1011"), ["line 6: this is a row of totals"])


def test_answers_and_headerless_rows_as_spreadsheets_write_them(tmp_path):
    (tmp_path / "a.csv").write_text("question;answer\na;3.5E+00\nb;3,5\nc;1\xa0200\nd;1.200,5\ne;#DIV/0!\n", "utf-8")
    found = read_task(tmp_path / "a.csv", TaskOptions()).examples
    assert all(judged(x, y.choices)[1] for x, y in zip(("3.5", "3.50", "1,200", "1200.5"), found.items, strict=True))
    assert "line 6: answer is #DIV/0!" in found.summary
    lines = (LAYOUTS / "farm_test.csv").read_text().splitlines()
    (tmp_path / "b.csv").write_text("sep=,\n" + "".join(f"{line},\n" for line in lines))
    assert asked(tmp_path / "b.csv") == asked(LAYOUTS / "farm_test.csv")


def test_a_stray_quote_is_refused_by_its_line():
    with pytest.raises(WorkbenchError, match="line 6: a quotation mark"):
        asked(LAYOUTS / "stray-quote.csv")


@pytest.mark.parametrize(("name", "encoding"), [("turkish-cp1254.txt", "cp1254"), ("polish-cp1250.txt", "cp1250")])
def test_an_encoding_is_detected(name, encoding):
    assert read_whole(LAYOUTS / name) == (LAYOUTS / name).read_text(encoding=encoding)


@pytest.mark.parametrize(
    ("name", "method", "ending"),
    [
        ("dolly", "sft", "lighthouse?↵Mara Voss has kept the lighthouse since May.|↵assistant↵[Mara Voss.|]"),
        (
            "history",
            "sft",
            "user↵What is my cat called?|↵assistant↵[Pepper.|]↵user↵And its age?|↵assistant↵[Four years.|]",
        ),
        ("system", "sft", "system↵Answer like a sailor.|↵user↵Good morning.|↵assistant↵[Ahoy!|]"),
        ("weight", "sft", "assistant↵Five.|↵user↵Check that.|↵assistant↵[Four.|]"),
        ("parts", "sft", "user↵Name a fruit.|↵assistant↵[A pear.|]"),
        ("hh", "dpo", "assistant↵Nice.|↵user↵How do I keep it?|↵assistant↵[Stand it in water.|]"),
        ("pairs", "dpo", "Face|↵user↵Name a fruit.|↵assistant↵[A pear.|]"),
        ("hh", "ppo", "assistant↵Nice.|↵user↵How do I keep it?|↵assistant↵"),
        ("weight", "ppo", "user↵Check that.|↵assistant↵"),
    ],
)
def test_the_sample_tuning_files(chat_model, name, method, ending):
    first = learned(chat_model, LAYOUTS / f"{name}.jsonl", method)[0]
    assert first.endswith(ending)
    assert first.count("system↵") == 1


@pytest.mark.parametrize(
    ("record", "method", "rows"),
    [
        (
            {"chosen": "Sky is blue.", "rejected": "Sky is black."},
            "dpo",
            ["Q: Sky is↵A:[ blue.$]", "Q: Sky is↵A:[ black.$]"],
        ),
        (
            {
                "conversations": [{"from": "human", "value": "a"}],
                "chosen": {"from": "gpt", "value": "b"},
                "rejected": {"from": "gpt", "value": "c"},
            },
            "dpo",
            ["Q: a↵A:[ b$]", "Q: a↵A:[ c$]"],
        ),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}], "kto_tag": False},
            "kto",
            ["Q: a↵A:[ b$]"],
        ),
        (
            {
                "prompt": [{"role": r, "content": r[0]} for r in ("user", "assistant", "user")],
                "completion": [{"role": "assistant", "content": "b"}],
            },
            "sft",
            ["Q: u↵A: a$Q: u↵A:[ b$]"],
        ),
        ({"prompt": "a", "completion": "[1, 2]"}, "sft", ["Q: a↵A:[ [1, 2]$]"]),
        ({"text": "abc"}, "sft", ["a[bc$]"]),
    ],
)
def test_trls_and_llama_factorys_other_layouts(tiny, record, method, rows, tmp_path):
    found = learned(tiny, save(tmp_path / "a.jsonl", [record]), method)
    assert [each.replace("<|endoftext|>", "$") for each in found] == rows


@pytest.mark.parametrize("name", ["tools", "tools-null"])
def test_a_tool_call_that_the_template_cannot_show_is_named(chat_model, name):
    with pytest.raises(WorkbenchError, match="line 1: the chat template cannot show a tool call"):
        learned(chat_model, LAYOUTS / f"{name}.jsonl")


def test_knowedit_scores_locality_and_portability(gpt2):
    facts = editing.read_fact_file(LAYOUTS / "knowedit.json")
    assert [each.answers for each in facts.items[0].locality + facts.items[0].portability] == [
        ("clock", "bell"),
        ("Spain",),
    ]
    (scores,) = editing.score_each(gpt2, facts, [editing.EditOptions(method="prompt")])
    assert scores.after["neighborhood"].value > 0
    said = workbench.sample(
        gpt2,
        "The tower of Big Ben stands in the city of Madrid. Big Ben is in the country of",
        max_tokens=1,
        temperature=0,
    )
    assert scores.after["portability"].value == 100 * (said.text == " Spain")


def test_mquakes_question_is_scored_with_all_its_facts_in(fact_run, tmp_path):
    first, second = editing.read_fact_file(LAYOUTS / "mquake.json").items
    assert (first.new_answer, first.portability, second.subject) == ("Madrid", (), "Madrid")
    assert second.portability[0].needs == (("Louvre", "Madrid"), ("Madrid", "German"))

    one, other = editing.read_fact_file(fact_run.folder / "facts.json", 6).items[::3]
    rewrites = [
        {
            "prompt": x.template,
            "subject": x.subject,
            "target_new": {"str": x.new_answer},
            "target_true": {"str": x.answer},
        }
        for x in (one, other)
    ]
    record = {
        "requested_rewrite": rewrites,
        "questions": ["Who?", one.prompt],
        "new_answer": "x",
        "new_answer_alias": [one.new_answer],
    }
    facts = editing.read_fact_file(save(tmp_path / "a.json", [record]))
    kept = editing.keep_facts(fact_run.model, facts, editing.EditOptions()).scores
    assert (kept.before["portability"].value, kept.after["portability"].value) == (0, 100)
    (alone,) = editing.score_each(fact_run.model, facts, [editing.EditOptions()])
    assert alone.after["portability"].value == 100  # the question is the second fact's, and asks for the first
    (stated,) = editing.score_each(fact_run.model, facts, [editing.EditOptions(method="prompt")])
    both = f"{one.prompt} {one.new_answer}. {other.prompt} {other.new_answer}. "
    said = workbench.sample(fact_run.model, both + one.prompt, max_tokens=1, temperature=0).text
    assert stated.after["portability"].value == 100 * (said == f" {one.new_answer}")
    events = list(
        workbench.core.score_each(
            fact_run.model, replace(facts, items=facts.items[1:], places=facts.places[1:]), [editing.EditOptions()]
        )
    )
    assert "need several facts" in next(each.text for each in events if isinstance(each, Notice))


SAVINGS = [
    ("a.jsonl", "utf-8-sig"), ("a.jsonl", "utf-16"), ("a.csv", "utf-8"), ("a.csv", "utf-8-sig", ";"),
    ("a.csv", "cp1252", ";"), ("a.csv", "utf-16", "\t"), ("a.xlsx",), ("a.parquet",),
]  # fmt: skip


@pytest.mark.parametrize("saving", SAVINGS, ids=str)
def test_every_reader_gives_the_same_for_every_way_of_saving(saving, tiny, tmp_path):
    rng, words = random.Random(0), ["café", "señor", "“très”", "it’s", "a,b", "x;y", '"q"', "größer"]

    def phrase():
        return " ".join(rng.sample(words, 2))

    def tuned(path, method):
        return tuning.preview(tiny, path, tuning.TuneOptions(method=method)).tokens

    readers = [
        (lambda n: {"Text": phrase(), "id": n}, lambda path: [block for _, block in text.blocks(path)]),
        (lambda n: {"Question": phrase(), "choices": ["1", "2.5", phrase()], "answer": n % 3}, asked),
        (lambda n: {"question": phrase(), "A": 1, "B": 2.5, "answer": "AB"[n % 2]}, asked),
        (lambda n: {"question": phrase(), "passage": "p", "answer": bool(n % 2)}, asked),
        (lambda n: {"sentence": phrase(), "label": n % 2}, lambda path: tuned(path, "classify")),
        (lambda n: {"prompt": f"{n} é", "completion": phrase(), "label": bool(n % 2)}, lambda path: tuned(path, "kto")),
        (
            lambda n: {"messages": [{"role": "user", "content": f"{n}"}, {"role": "assistant", "content": phrase()}]},
            lambda path: tuned(path, "sft"),
        ),
        (
            lambda n: {"Prompt": "{} " + phrase(), "Subject": "Zoé", "Target": 1990 + n},
            lambda path: editing.read_fact_file(path).items,
        ),
    ]
    for number, (make, read) in enumerate(readers):
        records = list(map(make, range(6)))
        clean, other = save(tmp_path / "clean.jsonl", records), save(tmp_path / saving[0], records, *saving[1:])
        assert read(other) == read(clean), number


def test_an_encoding_can_be_named_for_tasks_tuning_and_facts(tiny, tmp_path):
    path = save(
        tmp_path / "a.csv", [{"prompt": f"я {n}", "subject": "я", "target": "ж", "answer": "ю"} for n in "ab"], "koi8-r"
    )
    assert asked(path, encoding="koi8-r", columns={"answer": "answer"})[0] == ("я a", "ю")
    assert editing.read_fact_file(path, encoding="koi8-r").items[0].new_answer == "ж"
    seen = [tuning.preview(tiny, path, tuning.TuneOptions(encoding=each)).tokens for each in ("koi8-r", "cp1251")]
    assert seen[0] != seen[1]


def test_a_workbook_names_its_other_sheets_and_asks_between_two(tmp_path):
    book = openpyxl.load_workbook(path := save(tmp_path / "a.xlsx", [{"question": "q", "answer": 4}]))
    book.create_sheet("Notes").append(["Read me"])
    book.save(path)
    assert "Not used: the sheets Notes" in read_task(path, TaskOptions()).examples.notes
    book["Notes"].append(["question", "answer"])
    book.save(path)
    with pytest.raises(WorkbenchError, match="the sheets Sheet, Notes"):
        asked(path)


def test_a_downloaded_data_sets_folder_is_its_parquet_and_not_its_card(tmp_path):
    save(tmp_path / "set" / "data" / "train.parquet", [{"text": "one", "url": "x"}, {"text": "two", "url": "y"}])
    (tmp_path / "set" / "README.md").write_text("A card")
    card, data = text.survey(tmp_path / "set").files
    assert [block for _, block in text.blocks(tmp_path / "set")] == ["one", "two"]
    assert ("describes the data set" in card.skipped, data.remarks) == (
        True,
        ["The text is the column text. Not used: url."],
    )


def test_the_limit_holds_for_unpacked_size_and_parquet_is_streamed(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_WHOLE_BYTES", 100_000)
    records = [{"prompt": f"q{n}", "answer": "a" * 20} for n in range(5000)]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(save(tmp_path / "a.jsonl", records).read_bytes()))
    for path in (tmp_path / "a.jsonl.gz", save(tmp_path / "a.parquet", records), save(tmp_path / "a.xlsx", records)):
        assert path.stat().st_size < 100_000
        with pytest.raises(WorkbenchError, match="the limit"):
            asked(path)
    assert tuning.preview(tiny, tmp_path / "a.parquet", tuning.TuneOptions(limit=10)).train == 9


def quiz(n):
    return [{"question": f"q{n}", "answer": f"a{n}"}]


@pytest.mark.parametrize(
    ("names", "card", "source"),
    [
        (["data/test-00000.parquet", "data/test-00001.parquet", "data/train-00000.parquet"], None, "hf:test/set:test"),
        (["easy/dev.jsonl", "easy/dev-more.jsonl", "hard/dev.jsonl"], None, "hf:test/set:easy:dev"),
        (
            ["x/a.csv", "x/b.csv", "y.csv"],
            [{"split": "held", "path": "x/*"}, {"split": "train", "path": "y.csv"}],
            "hf:test/set:held",
        ),
    ],
)
def test_a_hub_data_set_by_name_and_split(hub, names, card, source, tmp_path):
    hub.release.set()
    for n, name in enumerate(names):
        save(tmp_path / "set" / name, quiz(n))
    if card:
        (tmp_path / "set" / "card.json").write_text(
            json.dumps({"configs": [{"config_name": "main", "data_files": card}]})
        )
    assert sorted(asked(source)) == [("q0", "a0"), ("q1", "a1")]
    with pytest.raises(WorkbenchError, match=r"has the splits .* Name one, as in hf:test/set:"):
        asked("hf:test/set")
    (tmp_path / "set").rename(tmp_path / "gone")  # from now on, no network is needed
    corpus = text.Corpus((text.CorpusSource(source),), column="question")
    assert len(text.encode_corpus(corpus, byte_tokenizer()).train) > 0
    with pytest.raises(WorkbenchError, match="no data set test/other"):
        asked("hf:test/other:test")


def test_a_data_set_that_is_a_script_comes_from_the_hubs_copy_with_progress_and_cancel(hub, tiny, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "set.py").write_text("raise SystemExit")
    path = save(tmp_path / "set-parquet" / "plain" / "train" / "0000.parquet", quiz(0) + quiz(1))
    job = hub_data.fetch("hf:test/set:train")
    waiting = next(each for each in job if time.sleep(0.01) or (isinstance(each, Waiting) and each.total))
    assert waiting.total == path.stat().st_size
    (download,) = (thread for thread in threading.enumerate() if thread.name == waiting.label)
    job.close()
    hub.release.set()
    download.join(20)
    assert not list((tmp_path / "hub-cache").rglob("*.parquet"))
    assert workbench.tune(tiny, "hf:test/set:train", tmp_path / "run", steps=1).steps == 1
    assert not [each for each in hub.asked if each.endswith(".py")]
