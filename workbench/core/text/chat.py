"""Chat templates: from messages to the exact tokens that a model is sent."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from workbench.core.errors import WorkbenchError
from workbench.core.text.json_tokenizer import JsonTokenizer

Message = Mapping[str, str]  # role and content
_BREAK = "\ufdd0"  # a noncharacter, set inside any special token that a message spells, so that it stays text


def template_of(tokenizer: JsonTokenizer) -> str | None:
    stored = tokenizer.settings.get("chat_template")
    if isinstance(stored, list):
        stored = next((each.get("template") for each in stored if each.get("name") == "default"), None)
    return stored if isinstance(stored, str) else None


def _refuse(reason: str) -> NoReturn:
    raise WorkbenchError(f"The chat template refuses these messages: {reason}")


@lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # a template comes with a model, so it is not trusted

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", template))


def chat_ids(tokenizer: JsonTokenizer, messages: Sequence[Message], reply: bool = True) -> list[int]:
    """With `reply`, the ids end where the assistant's next answer begins."""
    from jinja2 import TemplateError

    if (template := template_of(tokenizer)) is None:
        raise WorkbenchError(f"{tokenizer.name} has no chat template. Open a model that was tuned to chat.")
    specials = [tokenizer.token_bytes(token).decode() for token in tokenizer.added]

    def as_text(content: str) -> str:
        for special in specials:
            content = content.replace(special, special[:1] + _BREAK + special[1:]) if special.strip() else content
        return content

    named = {key: value for key, value in tokenizer.settings.items() if key.endswith("_token")}
    named = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
    try:
        said = [{**message, "content": as_text(message["content"])} for message in messages]
        text = _compiled(template).render(messages=said, add_generation_prompt=reply, **named)
    except (TemplateError, TypeError, KeyError, OverflowError) as error:
        raise WorkbenchError(f"The chat template of {tokenizer.name} fails: {error}") from error
    return [token for piece in text.split(_BREAK) for token in tokenizer.encode(piece, special=True)]
