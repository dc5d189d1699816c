"""The fact world: invented people whose every fact is known, so that recall and edits can be checked."""

import itertools
import random
import zlib
from pathlib import Path

from workbench.core.storage import cache_dir, claim, write_text
from workbench.core.text.facts import Fact

FACT_WORLD = "facts"  # its name wherever a corpus is asked for
PEOPLE = 100
_RETELLINGS = 25
_NEIGHBORS = 5

_FIRST_NAMES = "Ada Bram Cleo Dario Edda Finn Greta Hugo Ines Jonas Kira Leon Mira Nils Oda Pavel"
_SURNAME_STARTS = "Bal Cor Dun Fen Gal Hol Kes Lor Mar Nor Pel Quin Ros Tal Vor Wen"
_SURNAME_ENDS = "ara by dale ett ford ino mont ock ova rick ston wick"
# relation: (answers, phrasings). Relations share no answer, and each phrasing names the subject first.
_RELATIONS = {
    "birthplace": (
        "Paris Rome London Berlin Madrid Vienna Oslo Cairo Tokyo Lima Delhi Sydney",
        ("{} was born in", "{} is a native of", "The birthplace of {} is", "{} comes from"),
    ),
    "job": (
        "baker doctor farmer judge nurse painter pilot poet sailor tailor teacher writer",
        ("{} works as a", "{} earns a living as a", "By trade, {} is a", "{} has a job as a"),
    ),
    "instrument": (
        "banjo cello drums flute guitar harp horn oboe organ piano trumpet violin",
        ("{} plays the", "{} practises the", "The instrument of {} is the", "{} performs on the"),
    ),
}


def invent_facts(seed: int = 0, people: int = PEOPLE) -> list[Fact]:
    """Three facts a person. First names are shared and surnames are not, so a surname is a person's key."""
    rng = random.Random(seed)
    surnames = ["".join(parts) for parts in itertools.product(_SURNAME_STARTS.split(), _SURNAME_ENDS.split())]
    subjects = [f"{rng.choice(_FIRST_NAMES.split())} {surname}" for surname in rng.sample(surnames, people)]
    truth = {}
    for relation, (answers, _) in _RELATIONS.items():
        dealt = itertools.cycle(answers.split())
        truth[relation] = {subject: next(dealt) for subject in rng.sample(subjects, people)}

    facts = []
    for subject, (relation, (answers, phrasings)) in itertools.product(subjects, _RELATIONS.items()):
        answer = truth[relation][subject]
        alike = [other for other, theirs in truth[relation].items() if theirs == answer and other != subject]
        facts.append(
            Fact(
                subject=subject,
                relation=relation,
                template=phrasings[0],
                answer=answer,
                new_answer=rng.choice([other for other in answers.split() if other != answer]),
                paraphrases=tuple(phrasing.format(subject) for phrasing in phrasings[1:]),
                neighbors=tuple(rng.choice(phrasings).format(other) for other in alike[:_NEIGHBORS]),
            )
        )
    return facts


def told_file(facts: list[Fact], seed: int = 0) -> Path:
    """Every phrasing of every fact, one to a line, retold in new orders so that the order teaches nothing."""
    rng = random.Random(seed)
    lines = [f"{prompt} {fact.answer}.\n" for fact in facts for prompt in (fact.prompt, *fact.paraphrases)]
    text = "".join(line for _ in range(_RETELLINGS) for line in rng.sample(lines, len(lines)))
    path = cache_dir() / "fact-worlds" / f"{zlib.crc32(text.encode()):08x}" / f"{FACT_WORLD}.txt"
    claim(path.parent)  # a job reads it more than once
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)
    return path
