import json
import random
import re
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import workbench
from tests.support import awkward_text, reference_encoding, shared
from workbench import WorkbenchError, text
from workbench.core.events import drain
from workbench.core.text import cut as cutting
from workbench.core.text import tiktoken_tokenizer
from workbench.core.text.chunks import chunks
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.token_store import encode_long

OPENAI = ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"]
HUB_BPE = ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
BERT, T5 = "google-bert/bert-base-uncased", "google-t5/t5-small"
LOSSLESS = [*OPENAI, "openai-community/gpt2", "bytes"]


def test_ids_equal_the_published_ones(opened):
    listing = shared("tokenizers/expected-ids.txt").read_text(encoding="utf-8")
    cases = re.findall(r"EncodingName: (\w+)\nSample: (.*)\nEncoded: (.*)", listing)
    assert len(cases) == 313
    for name, sample, ids in cases:
        assert opened(name.replace("_edit", "_base")).encode(sample) == json.loads(ids), sample


@pytest.mark.parametrize("name", [*HUB_BPE, BERT, T5, "o200k_base"])
def test_ids_equal_the_librarys_in_every_language(opened, name):
    if name in OPENAI:
        expected = reference_encoding(name).encode_ordinary
    else:
        reference = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        expected = lambda each: reference.encode(each, add_special_tokens=False).ids  # noqa: E731
    texts = [path.read_text(encoding="utf-8") for path in sorted(shared("languages").glob("*.txt"))]
    assert len(texts) == 16
    for each in texts:
        assert text.cut(opened(name), each).ids.tolist() == expected(each)
    if name == HUB_BPE[0]:  # long enough to go through tiktoken
        assert opened(name).for_bulk() is not opened(name)
        assert encode_long(opened(name), "".join(texts) * 2).tolist() == expected("".join(texts) * 2)


@pytest.mark.parametrize("name", OPENAI)
def test_awkward_text_gets_tiktokens_ids(opened, name):
    reference, rng = reference_encoding(name), random.Random(0)
    spaced = "".join(f"a {chr(code)}{chr(code)}b" for code in range(2, 0x3100))
    for each in (spaced, "a  \x01  b", *(awkward_text(rng) for _ in range(500))):
        assert opened(name).encode(each) == reference.encode_ordinary(each)
        assert opened(name).encode(each, special=True) == reference.encode(each, allowed_special="all")


@pytest.mark.parametrize("name", [*LOSSLESS, *HUB_BPE[1:], BERT, T5])
def test_spans_tile_any_text_and_an_edit_recuts_exactly(opened, name, monkeypatch):
    monkeypatch.setattr(cutting, "_CHUNK_CHARACTERS", 1)  # every seam is used
    tokenizer, rng, cut, current = opened(name), random.Random(1), None, ""
    for _ in range(300):
        at = rng.randint(0, len(current))
        current = (current[:at] + awkward_text(rng, 8) + current[at + rng.randrange(4) :])[-150:]
        cut, data = drain(cutting.cut_text(tokenizer, current, earlier=cut)), current.encode()
        assert cut.ids.tolist() == tokenizer.encode(current)
        spans = [data[start:end] for start, end in pairwise([0, *cut.byte_ends])]
        assert b"".join(spans) == data or (not spans and cut.changes)
        assert not spans or cut.unit_ends[-1] == len(current.encode("utf-16-le")) // 2
        if name in LOSSLESS:
            assert spans == [tokenizer.token_bytes(token) for token in cut.ids.tolist()]
            assert (tokenizer.decode(cut.ids.tolist()), cut.changes) == (current, 0)
        elif name in HUB_BPE:
            assert bool(cut.changes) == (tokenizer.decode(cut.ids.tolist()) != current)


def test_a_tokenizer_whose_tokens_cross_seams_is_never_chunked():
    vocabulary = {each: n for n, each in enumerate(["q", "z", " ", "q ", "q z"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("q", " "), ("q ", "z")]))
    assert set(text.cut(JsonTokenizer(backend, "phrases"), "q z" * 2000).ids) == {4}


def test_chunks_rejoin_and_do_not_depend_on_the_blocks():
    whole = awkward_text(random.Random(2), 3000)
    blocks = [whole[start : start + 7] for start in range(0, len(whole), 7)]
    assert list(chunks(blocks, 20)) == list(chunks([whole], 20))
    assert "".join(chunks(blocks, 20)) == whole


def test_changed_and_dropped_text_is_marked(opened):
    cut = text.cut(opened(BERT), "Café is ☃ here")
    assert [cut.source(token) for token in np.flatnonzero(cut.altered)] == ["Café", "·☃"]
    assert text.cut(opened(HUB_BPE[1]), "e\u0301").changes
    assert text.cut(opened(HUB_BPE[2]), "\x04").changes


def test_parts_of_a_character_group_and_show_their_bytes(opened):
    cut = text.cut(opened("r50k_base"), "a🐕b")
    assert [cut.group(token) for token in (0, 2, 4)] == [range(1), range(1, 4), range(4, 5)]
    assert [cut.tokenizer.label(token) for token in cut.ids] == ["a", r"\xf0\x9f", r"\x90", r"\x95", "b"]
    assert cut.tokens_between(1, 3) == range(1, 4)


def test_boundaries_that_differ(opened):
    words, letters = (text.cut(opened(name), "to be") for name in ("r50k_base", "bytes"))
    assert cutting.disputed(letters, [words], range(5)).tolist() == [True, False, True, True, False]
    assert not cutting.disputed(words, [letters], range(2)).any()


@pytest.mark.parametrize("name", ["r50k_base", HUB_BPE[0]])
def test_special_tokens_are_plain_text_unless_switched_on(opened, name):
    assert opened(name).encode("<|endoftext|>") == [27, 91, 437, 1659, 5239, 91, 29]
    assert opened(name).encode("<|endoftext|>", special=True) == [50256]


@pytest.mark.parametrize("name", ["r50k_base", "o200k_base", HUB_BPE[0], BERT])
def test_hostile_text_gets_an_answer_or_a_refusal(opened, name):
    for hostile in ("^" * 10**6, " " * 10**6 + "a"):
        try:
            assert text.cut(opened(name), hostile).byte_ends[-1] == len(hostile)
        except WorkbenchError as error:
            assert "too long a run" in str(error)
    with pytest.raises(WorkbenchError, match="Character 3,003 is a lone surrogate"):
        text.cut(opened(name), "ab " * 1000 + "ab\ud800")


def test_ids_turn_back_into_text(opened):
    assert cutting.text_of_ids(opened("r50k_base"), "[15496, 11,\n995]") == "Hello, world"
    for bad in ("50257", "-1", "x"):
        with pytest.raises(WorkbenchError, match="is not an id"):
            cutting.text_of_ids(opened("r50k_base"), bad)


def test_a_vocabulary_is_fetched_once_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(tiktoken_tokenizer, "VOCABULARY_URL", tmp_path.as_uri() + "/")
    served = tmp_path / "r50k_base.tiktoken"
    served.write_text("a captive portal's page")
    with pytest.raises(WorkbenchError, match="arrived damaged"):
        workbench.load_tokenizer("r50k")
    served.write_bytes(shared("tokenizers/r50k_base.tiktoken").read_bytes())
    workbench.load_tokenizer("r50k")
    served.unlink()
    assert workbench.load_tokenizer("gpt2").encode("hello") == [31373]


def test_a_tiktoken_file_is_recognised_under_any_name_and_line_ending(tmp_path):
    path = tmp_path / "Mine.TIKTOKEN"
    path.write_bytes(shared("tokenizers/r50k_base.tiktoken").read_bytes().replace(b"\n", b"\r\n"))
    assert workbench.load_tokenizer(path).encode("1234567") == reference_encoding("r50k_base").encode("1234567")
    path.write_text("YQ== 0\n")
    with pytest.raises(WorkbenchError, match="256 single bytes"):
        workbench.load_tokenizer(path)


@pytest.mark.parametrize("name", ["r50k_base", "o200k_base", *HUB_BPE])
def test_a_replay_ends_in_the_real_ids(opened, name):
    tokenizer, rng = opened(name), random.Random(3)
    for ids in (tokenizer.encode(awkward_text(rng)) for _ in range(100)):
        story = text.replay(tokenizer, ids)
        assert [token for token, _ in story.after(len(story.steps))] == ids
        for token in ids:
            leaves = text.merge_tree(tokenizer, token).leaves()
            assert b"".join(map(tokenizer.token_bytes, leaves)) == tokenizer.token_bytes(token)
            assert token in getattr(tokenizer, "added", ()) or len(leaves) == len(tokenizer.token_bytes(token))


def test_each_step_of_a_replay_is_what_the_library_gives_with_only_the_merges_so_far(opened):
    stored, sample = json.loads(opened(HUB_BPE[0]).backend.to_str()), "Strawberries and bananas, 1999 🐕"
    merges = stored["model"]["merges"]
    for name in (HUB_BPE[0], "r50k_base"):
        story = text.replay(opened(name), opened(name).encode(sample))
        for done in range(1, len(story.steps) + 1, 4):
            stored["model"]["merges"] = merges[: story.steps[done - 1][0].node.rank + 1]
            shortened = tokenizers.Tokenizer.from_str(json.dumps(stored))
            assert [token for token, _ in story.after(done)] == shortened.encode(sample).ids
    with pytest.raises(WorkbenchError, match="not a BPE"):
        text.merge_tree(opened(BERT), 2000)


def test_the_classic_lesson():
    stages = text.bpe_lesson("low ×5 lower *2\nnewest×6 widest widest widest")
    assert ["".join(pair) for pair in stages[5].merges] == ["es", "est", "est_", "lo", "low"]
    assert stages[0].pairs[0] == (("e", "s"), 9)
    assert stages[5].spell("lowest") == ("low", "est_")
    assert text.bpe_lesson("aaa ×2")[1].words == {("aa", "a", "_"): 2}


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "unigram"])
def test_a_learned_tokenizer_compresses_saves_and_trains_a_model(kind, tmp_path):
    corpus = tmp_path / "play.txt"
    corpus.write_text(shared("corpora/shakespeare.txt").read_text()[:60_000])
    learned = text.train_tokenizer(corpus, kind=kind, size=1200, out=tmp_path / "learned")
    rates = [point.bytes_per_token for point in learned.curve]
    assert len(rates) == 3
    assert rates == sorted(rates)
    sample = "First Citizen, speak."
    expected = tokenizers.Tokenizer.from_file(str(tmp_path / "learned" / "tokenizer.json")).encode(sample).ids
    assert (
        workbench.train(corpus, tmp_path / "run", tokenizer=str(tmp_path / "learned"), steps=1).model.encode(sample)
        == expected
    )
    rng = random.Random(4)
    for each in (awkward_text(rng) for _ in range(50 * (kind != "wordpiece"))):
        assert learned.tokenizer.decode(learned.tokenizer.encode(each)) == each


def test_browsing(opened, tmp_path):
    tokenizer = opened("r50k_base")
    assert {row[1] for row in text.browse(tokenizer, " STRAWBERRY")} == {"·strawberry", "·Strawberry"}
    assert text.browse(tokenizer, "262")[0][:2] == (262, "·the")
    assert text.browse(tokenizer, order="length")[0][3] == max(
        map(len, reference_encoding("r50k_base").token_byte_values())
    )
    (tmp_path / "a.txt").write_text(" b a b" * 20)
    counts = text.encode_corpus(tmp_path / "a.txt", tokenizer).counts(tokenizer.vocab_size)
    listing = text.browse(tokenizer, order="frequency", counts=counts)
    assert [(listing[n][1], listing[n][4]) for n in range(2)] == [("·b", 40), ("·a", 20)]


def test_language_costs_count_tokens_and_own_up_to_unknown_ones(opened, tmp_path):
    files = [shared("languages/eng_Latn.txt"), shared("languages/tha_Thai.txt")]
    costs = text.language_costs([opened("cl100k_base"), opened(T5)], files)
    reference = reference_encoding("cl100k_base")
    lines = [file.read_text(encoding="utf-8").splitlines() for file in files]
    assert [row[0] for row in costs.tokens] == [
        sum(len(reference.encode(line.strip())) for line in each) for each in lines
    ]
    assert costs.unknown[1][0] == 0 < costs.unknown[1][1]
    (tmp_path / "short.txt").write_text("One line.")
    with pytest.raises(WorkbenchError, match="short has 1 lines"):
        text.language_costs([opened("bytes")], [files[0], tmp_path / "short.txt"])
