import re
import tomllib
from collections import Counter

from workbench.core.glossary import find_terms, search, terms, terms_of_label
from workbench.core.storage import resource


def found(text):
    return [(text[start:end], term.name) for start, end, term in find_terms(text)]


def test_the_longest_whole_words_are_found():
    assert found("The Logit\nlens shows logits, ahead of feed forward layers.") == [
        ("Logit\nlens", "logit lens"),
        ("logits", "logit"),
        ("feed forward layers", "feed-forward layer"),
    ]
    assert found("ROME was not built in Rome: P(new), queries") == [
        ("ROME", "rank-one"),
        ("P(new)", "P(new)"),
        ("queries", "query"),
    ]
    assert found("to\u212aen ſoftmax logİt") == []  # letters that only resemble ours


def test_an_everyday_word_is_a_term_only_as_a_whole_label():
    assert found("Step back and run it again.") == []
    assert [term.name for term in terms_of_label("Steps")] == ["step"]
    assert [term.name for term in terms_of_label("loss (nats per token)")] == ["loss", "nat", "token"]


def test_each_spelling_leads_to_one_term_with_one_sentence():
    tables = tomllib.loads(resource("glossary.toml").read_text(encoding="utf-8"))
    counts = Counter(each.lower() for table in tables.values() for key in table for each in key.split(", "))
    assert max(counts.values()) == 1
    for term in terms():
        assert re.fullmatch(r"[A-Z]((?!\. ).){10,150}\.", term.sentence), term
        assert search(term.name)[0] == term
