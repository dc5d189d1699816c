"""Chat templates: from messages to the exact tokens that a model is sent."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from workbench.core.errors import WorkbenchError
from workbench.core.text.json_tokenizer import JsonTokenizer

Message = Mapping[str, Any]  # role and content, and perhaps tool_calls
Tools = Sequence[Mapping[str, Any]] | None
_BREAK = "\ufdd0"  # a noncharacter, set inside any special token that a message spells, so that it stays text
# A template comes with a model, so it is not trusted. A real one takes under 100 steps per message.
_STEPS, _OWN_CHARACTERS, _GROWTH = 1_000_000, 100_000, 10


def template_of(tokenizer: JsonTokenizer, with_tools: bool = False) -> str | None:
    stored = tokenizer.settings.get("chat_template")
    if isinstance(stored, list):
        named = {each.get("name"): each.get("template") for each in stored if isinstance(each, dict)}
        stored = (with_tools and named.get("tool_use")) or named.get("default")
    return stored if isinstance(stored, str) else None


def _refuse(reason: str) -> NoReturn:
    raise WorkbenchError(f"The chat template refuses these messages: {reason}")


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent and min(int(indent), 16), **options)


@lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    """With what transformers adds to Jinja. Its `generation` block only marks the answer, so `with` stands in."""
    from minijinja import Environment

    return Environment(
        templates={"chat": re.sub(r"({%[-+]?\s*(?:end)?)generation\b", r"\1with", template)},
        filters={"tojson": _to_json},
        tests={"iterable": lambda value: isinstance(value, Iterable)},  # MiniJinja's takes none for one
        globals={"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)},
        fuel=_STEPS,
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,
    )


def chat_text(tokenizer: JsonTokenizer, messages: Sequence[Message], reply: bool = True, tools: Tools = None) -> str:
    if (template := template_of(tokenizer, bool(tools))) is None:
        raise WorkbenchError(f"{tokenizer.name} has no chat template. Open a model that was tuned to chat.")
    named = {key: value for key, value in tokenizer.settings.items() if key.endswith("_token") and value}
    named = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
    given = {"messages": list(map(dict, messages)), "tools": tools, "documents": None, "add_generation_prompt": reply}
    try:
        text: str = _compiled(template).render_template("chat", **given, **named)
    except (RuntimeError, TypeError, ValueError) as error:  # the library's own error is a RuntimeError
        reason = "it takes too many steps" if getattr(error, "kind", "") == "OutOfFuel" else error
        raise WorkbenchError(f"The chat template of {tokenizer.name} fails: {reason}.") from error
    if len(text) > _OWN_CHARACTERS + _GROWTH * len(repr(given)):
        raise WorkbenchError(f"The chat template of {tokenizer.name} fails: it writes {len(text):,} characters.")
    return text


def chat_ids(
    tokenizer: JsonTokenizer, messages: Sequence[Message], reply: bool = True, tools: Tools = None
) -> list[int]:
    """With `reply`, the ids end where the assistant's next answer begins."""

    def as_text(value: Any) -> Any:
        if isinstance(value, str):
            return tokenizer.special_pattern.sub(lambda token: token[0][:1] + _BREAK + token[0][1:], value)
        if isinstance(value, Mapping):
            return {key: as_text(each) for key, each in value.items()}
        return list(map(as_text, value)) if isinstance(value, list | tuple) else value

    if not all({"role", "content"} <= each.keys() or "tool_calls" in each for each in messages):
        raise WorkbenchError("Each message needs a role and a content.")
    text = chat_text(tokenizer, as_text(messages), reply, as_text(tools))
    return [token for piece in text.split(_BREAK) for token in tokenizer.encode(piece, special=True)]
