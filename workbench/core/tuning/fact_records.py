"""A built-in example for each method, from the fact world."""

from typing import Any

from workbench.core.text.fact_world import invent_facts

REWARDED_WORD = "plays"
_QUESTIONS = {"birthplace": "Where was {} born?", "job": "What is the job of {}?", "instrument": "What does {} play?"}


def fact_records(method: str) -> list[dict[str, Any]]:
    """Questions are answered in a whole sentence, which is preferred to the bare word. ppo rewards talk of music."""
    facts = invent_facts()
    if method == "classify":
        return [
            {"text": f"{told} {f.answer}.", "label": f.relation} for f in facts for told in (f.prompt, *f.paraphrases)
        ]
    if method == "ppo":
        return [{"prompt": subject} for subject in dict.fromkeys(fact.subject for fact in facts)]
    records = []
    for fact in facts:
        sentence, asked = f"{fact.prompt} {fact.answer}.", _QUESTIONS[fact.relation].format(fact.subject)
        records.append({"prompt": asked, "response": sentence, "chosen": sentence, "rejected": f"{fact.answer}."})
    return records
