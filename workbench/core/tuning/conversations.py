"""From a record to the messages that it stands for. No torch here."""

import re
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.text.chat import Message, Tools
from workbench.core.text.fields import Fields, as_label, is_empty, listed, structured
from workbench.core.text.record_files import folded

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "ipython"), "tool"),
}
_PASSED_ON = ("name", "tool_call_id", "reasoning_content", "thinking")  # templates read these
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]  # an answer whose `weight` is 0 is read, but not learned
    tools: Tools = None

    def then(self, *messages: Message) -> "Conversation":
        return replace(self, messages=[*self.messages, *messages])

    def without_answer(self) -> "Conversation":
        return replace(self, messages=self.messages[: -1 if self.messages[-1]["role"] == "assistant" else None])


def said(role: str, text: str) -> Message:
    return {"role": role, "content": text.strip()}


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value := structured(value), dict):
        raise WorkbenchError(f"{what} should be an object")
    return value


def _call(value: Any) -> dict[str, Any]:
    """As chat templates take it, with its arguments as an object."""
    outer = _object(value, "a tool call")
    call = _object(outer.get("function", outer), "a tool call")
    if not call.get("name"):
        raise WorkbenchError("a tool call has no name")
    made = {"type": "function", "function": {"name": call["name"], "arguments": structured(call.get("arguments", {}))}}
    return made | ({"id": outer["id"]} if outer.get("id") else {})


def _message(record: Fields, value: Any) -> Message:
    given = {folded(key): each for key, each in _object(value, "a message").items() if not is_empty(each)}
    speaker = str(given.pop("role", None) or given.pop("from", "")).strip().casefold()
    if speaker not in _ROLES:
        raise WorkbenchError(f"the role {speaker!r} is not system, user, assistant or tool")
    content = given.pop("content") if "content" in given else given.pop("value", "")
    calls = listed(given.pop("tool_calls", None) or given.pop("function_call", None))
    if speaker == "function_call":
        content, calls = "", listed(content)
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        inner = part.get("text", part.get("value")) if isinstance(part, dict) else part
        if kind == "text":
            texts.append(inner if isinstance(inner, str) else record.as_text("content", inner))
        elif kind == "tool_call":
            calls.append(inner)
        elif kind == "reasoning":
            given["reasoning_content"] = inner
        else:
            raise WorkbenchError(f"a message has a part of type {kind}, and only text is read")
    message = dict(said(_ROLES[speaker], "".join(texts).replace("\r\n", "\n")))
    if not (message["content"] or calls or message["role"] == "system"):
        raise WorkbenchError(f"a message of the {message['role']} is empty")
    message |= {"tool_calls": list(map(_call, calls))} if calls else {}
    message |= {key: given.pop(key) for key in _PASSED_ON if key in given}
    weights = {as_label(given.pop(key)) for key in ("weight", "loss_weight") if key in given}
    if not weights <= {"0", "1", "true", "false"}:
        raise WorkbenchError("a message's weight should be 0 or 1")
    record.unused.update(f"a message's {key}" for key in given)
    return message | ({"weight": 0} if weights & {"0", "false"} else {})


def _turns(record: Fields, role: str, speaker: str) -> list[Message]:
    """A field that holds messages, one message, or a speaker's text."""
    value = structured(record.get(role))
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(each, dict) and {"role", "from"} & set(map(folded, each)) for each in items):
        return [message for each in items if (message := _message(record, each))["content"] or "tool_calls" in message]
    if role == "messages":
        raise WorkbenchError(f"{record.name(role)} should be a list of messages, each with a role")
    return [said(speaker, record.text(role))]


def _framed(record: Fields, messages: list[Message]) -> Conversation:
    """With the record's system text, earlier turns and tools."""
    if record.get("media"):
        raise WorkbenchError(f"it has {record.name('media')}, and only text is read")
    earlier = []
    for pair in listed(record.get("history")):
        if not (isinstance(pair, list) and len(pair) == 2):
            raise WorkbenchError("history should be a list of questions, each paired with its answer")
        earlier += [
            said(role, record.as_text("history", x)) for role, x in zip(("user", "assistant"), pair, strict=True)
        ]
    system = record.text("system", required=False)
    if messages and messages[0]["role"] == "system":  # it outranks the field, as in LLaMA-Factory
        if system.strip() not in ("", messages[0]["content"]):
            record.unused.add(f"{record.name('system')} where the messages have their own")
        system, messages = messages[0]["content"], messages[1:]
    tools = [_object(each, "a tool") for each in listed(record.get("tools"))]
    tools = [each if "function" in each else {"type": "function", "function": each} for each in tools]
    return Conversation([said("system", system)] * bool(system.strip()) + earlier + messages, tools or None)


def _prompt(record: Fields) -> list[Message]:
    *earlier, last = _turns(record, "prompt", "user") or [said("user", "")]
    extras = [record.text(role, required=False).strip() for role in ("input", "context")]
    return [*earlier, {**last, "content": "\n".join(filter(None, [last["content"], *extras]))}]


def conversation(record: Fields) -> Conversation:
    """With its answer, if the record has one."""
    if record.get("messages"):
        return _framed(record, _turns(record, "messages", "user"))
    answer = _turns(record, "answer", "assistant") if record.get("answer") else []
    return _framed(record, _prompt(record) + answer)


def comparison(record: Fields) -> tuple[Conversation, list[list[Message]]]:
    """What was asked, and the answers from the best down."""
    if record.get("ranking"):
        if len(ranked := record.texts("ranking")) < 2:
            raise WorkbenchError("a ranking needs two answers or more")
        return _framed(record, _prompt(record)), [[said("assistant", each)] for each in ranked]
    answers = [_turns(record, role, "assistant") for role in ("chosen", "rejected")]
    if all(len(each) > 1 and each[0]["role"] != "assistant" for each in answers):  # each is the whole conversation
        asked = answers[0][:-1]
        if answers[1][:-1] != asked:
            raise WorkbenchError("chosen and rejected differ before their last answers")
        own = _prompt(record) if record.get("prompt") else []
        if any(each not in answers[0] for each in own if each["role"] != "assistant"):
            record.unused.add(f"{record.name('prompt')} where chosen has another")
        return _framed(record, asked), [each[-1:] for each in answers]
    if record.get("prompt"):
        return _framed(record, _prompt(record)), answers
    asked, rests = _shared_start([record.text(role) for role in ("chosen", "rejected")])
    return _framed(record, asked), [[said("assistant", each)] for each in rests]


def _shared_start(texts: list[str]) -> tuple[list[Message], list[str]]:
    """Two texts that hold their own prompt: HH-RLHF's transcripts up to the last shared turn, or the same words."""
    shared = commonprefix(texts)  # noqa: RUF071  (texts, not paths)
    answers = [each for each in _SPEAKER.finditer(shared) if each[1] == "Assistant"]
    if answers:
        before, *turns = _SPEAKER.split(shared[: answers[-1].start()])
        asked = [said("system", before)] * bool(before.strip())
        asked += [said(_ROLES[who.lower()], text) for who, text in zip(turns[::2], turns[1::2], strict=True)]
        return asked, [text[answers[-1].end() :] for text in texts]
    if not (prompt := re.sub(r"\S+$", "", shared) if re.search(r"\s", shared) else shared).strip():
        raise WorkbenchError("there is no prompt, and chosen and rejected do not start alike")
    return [said("user", prompt)], [text[len(prompt) :] for text in texts]
