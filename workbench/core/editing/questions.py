"""A fact as a question, in the model's own words."""

import tomllib
from functools import cache
from typing import Any

from workbench.core.events import Job
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import resource

_DRAWS, _TOKENS = 8, 20


@cache
def probe_texts() -> dict[str, Any]:
    return tomllib.loads(resource("probes.toml").read_text(encoding="utf-8"))


def questions(model: Model, statement: Statement, seed: int) -> Job[list[str]]:
    """Up to eight, the commonest first. Each names the subject, and not the answer."""
    prompt, subject, target = statement
    lesson = "".join(f"Answer: {answer}\nQuestion: {question}\n\n" for answer, question in probe_texts()["questions"])
    opening = model.encode(f"{lesson}Answer: {prompt} {target}.\nQuestion:")
    options = SampleOptions(max_tokens=_TOKENS, top_k=10, seed=seed)
    texts = yield from texts_after(model.mixed, [opening] * _DRAWS, options, lambda text: "?" in text)
    asked = [text.partition("?")[0].strip() + "?" for text in texts if "?" in text.partition("\n")[0]]
    sound = [each for each in asked if subject in each and target.casefold() not in each.casefold()]
    return sorted(dict.fromkeys(sound), key=lambda each: -sound.count(each))
