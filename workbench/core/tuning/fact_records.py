"""A built-in example for each method, from the fact world."""

from typing import Any

from workbench.core.text.fact_world import invent_facts
from workbench.core.tuning.options import TuneOptions

REWARDED_WORD = "plays"
_QUESTIONS = {"birthplace": "Where was {} born?", "job": "What is the job of {}?", "instrument": "What does {} play?"}


def fact_records(options: TuneOptions) -> list[dict[str, Any]]:
    """Questions are answered in a whole sentence, which is preferred to the bare word.

    ppo takes the same questions to a reward model. For a word, such as talk of music, it goes on from a name.
    """
    facts, method = invent_facts(), options.method
    if method == "classify":
        return [
            {"text": f"{told} {f.answer}.", "label": f.relation} for f in facts for told in (f.prompt, *f.paraphrases)
        ]
    if method == "ppo" and not options.reward_folder:
        return [{"prompt": subject} for subject in dict.fromkeys(fact.subject for fact in facts)]
    records = []
    for fact in facts:
        sentence, asked = f"{fact.prompt} {fact.answer}.", _QUESTIONS[fact.relation].format(fact.subject)
        answers = {"sft": {"response": sentence}, "ppo": {}}
        records.append({"prompt": asked, **answers.get(method, {"chosen": sentence, "rejected": f"{fact.answer}."})})
    return records
