"""Chat templates, against transformers. trl's package holds the real templates of many models."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import AddedToken

import workbench
from tests.core.text.test_layouts import LAYOUTS
from workbench import WorkbenchError, sampling, tuning
from workbench.core.text.chat import chat_text
from workbench.core.text.json_tokenizer import JsonTokenizer, byte_tokenizer
from workbench.core.tuning.conversations import Conversation
from workbench.core.tuning.formatter import Formatter

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
SPECIAL = ["<|im_start|>", "<|im_end|>", "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"]
ADDED = ["<think>", "</think>", "<｜User｜>", "<｜Assistant｜>", "<tool_call>", "</tool_call>"]
TOOLS = [
    {
        "type": "function",
        "function": {"name": "f", "description": "é <b>", "parameters": {"type": "object", "properties": {}}},
    }
]
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"n": 1.5}}}],
}


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def tokenizer_with(template, end="<|endoftext|>"):
    backend = byte_tokenizer(end_token=True).backend
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([AddedToken(each, special=False, normalized=False) for each in ADDED])
    template = (TEMPLATES / template).read_text(encoding="utf-8") if template.endswith(".jinja") else template
    return JsonTokenizer(backend, "test", {"chat_template": template, "bos_token": SPECIAL[2], "eos_token": end})


def theirs(tokenizer, folder, messages, reply):
    from transformers import AutoTokenizer

    tokenizer.save(folder)
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=reply)["input_ids"]


def test_every_template_renders_as_in_transformers():
    from transformers.utils.chat_template_utils import render_jinja_template

    talks = [
        (turns("é <b>"), None),
        ([{"role": "system", "content": "S"}, *turns("a", "<think>\nx\n</think>\n\nb", "c", "d")], None),
        ([*turns("a"), CALL, {"role": "tool", "content": "3"}, {"role": "assistant", "content": "b"}], TOOLS),
    ]
    compared = 0
    for path in TEMPLATES.glob("*.jinja"):
        ours = tokenizer_with(path.name)
        names = {key: value for key, value in ours.settings.items() if key.endswith("_token")}
        for messages, tools in talks:
            try:
                (expected,), _ = render_jinja_template(
                    [messages], tools, chat_template=ours.settings["chat_template"], add_generation_prompt=True, **names
                )
            except Exception:  # this template does not take such messages
                continue
            assert chat_text(ours, messages, tools=tools) == expected, path.name
            compared += 1
    assert compared > 200


@pytest.mark.parametrize("template", ["qwen3.jinja", "deepseek_r1_distill.jinja"])
def test_a_thought_in_a_message_is_tokenized_as_in_transformers(template, tmp_path):
    tokenizer, messages = tokenizer_with(template), turns("a", "<think>\nx\n</think>\n\nb", "c <think>")
    for some, reply in ((messages, True), (messages[:2], False)):
        assert sampling.chat_ids(tokenizer, some, reply) == theirs(tokenizer, tmp_path, some, reply)


@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        ("qwen2_5_base.jinja", turns("a", "b", "c", "d"), "b<|im_end|>d<|im_end|>"),
        (
            "qwen3.jinja",
            turns("a", "b", "c", "<think>\nx\n</think>\n\nd"),
            "b<|im_end|><think>\nx\n</think>\n\nd<|im_end|>",
        ),
        ("deepseek_r1_distill.jinja", turns("a", "b"), "b<｜end▁of▁sentence｜>"),
        (
            "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"
            "{{ 'assistant=' if add_generation_prompt }}",
            turns("a", "b", "c", "d"),
            "b;d;<|endoftext|>",
        ),
    ],
)
def test_only_answers_count_and_the_closing_token_ends_a_sample(template, messages, expected, tmp_path):
    tokenizer = tokenizer_with(template)
    formatter = Formatter(tokenizer, [256], chats=True)
    row, counted = formatter.conversation(Conversation(messages))
    assert tokenizer.decode([row[n] for n in counted]) == expected
    assert row[-1] in formatter.end_ids
    whole = theirs(tokenizer, tmp_path, messages, False)
    assert row[: len(whole)] == whole[: len(row)]


def test_a_tuned_base_model_stops_at_its_templates_closing_token(tiny, tmp_path):
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    template += "{{ '<|im_start|>' if add_generation_prompt }}"
    base = replace(tiny, tokenizer=tokenizer_with(template))
    (tmp_path / "a.json").write_text(json.dumps([{"messages": turns(f"q{n}", "ok", "so", "ok")} for n in range(20)]))
    tuned = workbench.tune(base, tmp_path / "a.json", tmp_path / "run", steps=60, learning_rate=0.01).model
    reply = workbench.chat(workbench.load(tuned.source), turns("q3"), temperature=0, max_tokens=10)
    assert (reply.text, reply.ended) == ("ok", True)


@pytest.mark.parametrize("name", ["tools", "tools-null"])
def test_a_tool_call_is_learned_where_the_template_shows_it(name):
    model = workbench.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    model.tokenizer.settings["chat_template"] = (TEMPLATES / "qwen2_5.jinja").read_text(encoding="utf-8")
    path = LAYOUTS / f"{name}.jsonl"
    (row,) = tuning.preview(model, path, tuning.TuneOptions(validation=str(path))).tokens
    learned = "".join(label for label, counts in row if counts).replace("·", " ").removeprefix("One moment.↵")
    call = '<tool_call>↵{"name": "weather", "arguments": {"city": "Oslo"}}↵</tool_call>'
    assert learned == f"{call}<|im_end|>It is 3 C.<|im_end|>"


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ 'a' * 300000000 }}", "too many steps"),
        ("{{ 'a' * 3000000 }}", "writes 3,000,000 characters"),
        ("{{ 1 / 0 }}", "unable to calculate"),
        ("{% if %}", "syntax error"),
        ("{{ raise_exception('No system role') }}", "No system role"),
    ],
)
def test_a_bad_template_is_refused(template, reason):
    with pytest.raises(WorkbenchError, match=reason):
        sampling.chat_ids(tokenizer_with(template), turns("a"))
