"""A built-in example for each method, from the fact world."""

from typing import Any

from workbench.core.text.fact_world import invent_facts
from workbench.core.text.facts import Fact
from workbench.core.tuning.options import TuneOptions

REWARDED_WORD = "plays"
_QUESTIONS = {"birthplace": "Where was {} born?", "job": "What is the job of {}?", "instrument": "What does {} play?"}


def question_of(fact: Fact) -> str:
    return _QUESTIONS[fact.relation].format(fact.subject)


def sentence_of(fact: Fact) -> str:
    return f"{fact.prompt} {fact.answer}."


def fact_records(options: TuneOptions, chats: bool) -> list[dict[str, Any]]:
    """Questions are answered in a whole sentence, which is preferred to the bare word.

    ppo takes the same questions to a reward model. For a word, such as talk of music, it goes on from a name.
    grpo lets a model that has no chat template finish the fact's sentence.
    """
    facts, method = invent_facts(), options.method
    if method == "classify":
        return [
            {"text": f"{told} {f.answer}.", "label": f.relation} for f in facts for told in (f.prompt, *f.paraphrases)
        ]
    if method == "ppo" and not options.reward_folder:
        return [{"prompt": subject} for subject in dict.fromkeys(fact.subject for fact in facts)]
    if method == "grpo" and not chats:
        return [{"prompt": fact.prompt, "response": f"{fact.answer}."} for fact in facts]
    records = []
    for fact in facts:
        sentence, word = sentence_of(fact), f"{fact.answer}."
        answers = {"sft": {"response": sentence}, "grpo": {"response": sentence}, "ppo": {}}
        records.append({"prompt": question_of(fact), **answers.get(method, {"chosen": sentence, "rejected": word})})
    return records
