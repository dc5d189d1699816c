import random

import pytest

from workbench import WorkbenchError, circuits
from workbench.core.circuits.alignment import align


def test_a_longer_name_is_aligned_at_its_end():
    ours, theirs = ["in", "New", "York", ",", "she"], ["in", "Rome", ",", "she"]
    assert [theirs[n] for n in align(ours, theirs)] == ["in", "Rome", "Rome", ",", "she"]
    assert [ours[n] for n in align(theirs, ours)] == ["in", "York", ",", "she"]


@pytest.mark.parametrize("seed", range(40))
def test_partners_keep_their_order_and_the_last_tokens_meet(seed):
    rng = random.Random(seed)
    ours, theirs = (rng.choices(range(4), k=rng.randint(1, 10)) for _ in range(2))
    partners = align(ours, theirs)
    assert (len(partners), partners[-1]) == (len(ours), len(theirs) - 1)
    assert partners == sorted(partners)
    assert partners[0] >= 0


def test_slots_are_filled_alike_throughout_a_pair():
    slots = "A, B = Tom, Anna, Paul; land/city = Spain/Madrid, Japan/Tokyo"
    asked = circuits.behavior("{A}, {B} in {land}", "{B}, {A} in {land}", "{city}", "{A}", slots=slots, count=100)
    assert len(set(asked.pairs)) == len(asked.pairs) == 12
    for pair in asked.pairs:
        first, second, _, land = pair.prompt.replace(",", "").split()
        assert first != second
        assert (pair.contrast, pair.rival) == (f"{second}, {first} in {land}", first)
        assert pair.answer == {"Spain": "Madrid", "Japan": "Tokyo"}[land]


def test_a_word_of_the_prompt_is_a_slot_only_as_a_whole_word():
    asked = circuits.behavior("Tom, Tomato", slots=r"Tom = A\1n")
    assert [each.prompt for each in asked.pairs] == ["Tom, Tomato", r"A\1n, Tomato"]


@pytest.mark.parametrize(
    ("slots", "cause"),
    [
        ("A", "Write slots as"),
        ("A, B = x", "at least 2"),
        ("A/B = x", "between slashes"),
        ("A = x; B = y; C = z", "“C” is not in the prompt"),
        ("A = x", "{B} has no values"),
        ("A = x; A, B = y, z", "twice"),
    ],
)
def test_bad_slots_are_named(slots, cause):
    with pytest.raises(WorkbenchError, match=cause):
        circuits.behavior("{A} {B}", slots=slots)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", "prompt,contrast,answer,rival\nZoë is,We are,x,y\n", "utf-8"),
        ("b.csv", "My pairs\n\nClean;Corrupted;Correct;Incorrect\r\nZoë is ;We are; x;y\r\n;;;\r\n", "utf-16"),
        ("c.jsonl", '{"clean": "Zoë is", "corrupted": "We are", "answer": " x", "wrong_answer": "y"}\n', "utf-8-sig"),
    ],
)
def test_a_file_of_pairs_as_people_save_it(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert circuits.read_pairs(tmp_path / name).items == [circuits.Pair("Zoë is", "We are", "x", "y")]


def test_too_many_pairs_are_refused_and_other_columns_named(tmp_path):
    (tmp_path / "p.csv").write_text("prompt,contrast,weight\n" + "".join(f"a{n},b{n},1\n" for n in range(1001)))
    with pytest.raises(WorkbenchError, match="more than 1,000"):
        circuits.read_pairs(tmp_path / "p.csv")
    assert "weight" in circuits.read_pairs(tmp_path / "p.csv", 3).about
