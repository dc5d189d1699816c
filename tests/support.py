"""Shared by tests and benchmarks: real data, and tiny transformers models as oracles."""

import base64
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean
from unittest import SkipTest, mock

import numpy as np
import torch

import workbench
from workbench import core
from workbench.core.events import drain
from workbench.core.inspection.tracing import subject_noise, window_of
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.memo import Memo
from workbench.core.model.networks import blank_network, network_with
from workbench.core.storage import cache_dir
from workbench.core.text.json_tokenizer import byte_tokenizer
from workbench.core.training.design import Design

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

_GPT = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 48}
_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 56,
    "max_position_embeddings": 48,
}
_GROUPED = {**_SIZES, "num_key_value_heads": 2}
_LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
_AWKWARD = [
    *" " * 8, *"\n\n\t\r.,'^_/-7", "   ", "\r\n", "the", "The", "straw", "berry", "'s", "'LL", "12345", "é", "e\u0301",
    "\xa0", "\u3000", "\u2028", "\x04", "\x1c", "\x85", "\ufeff", "\ufffd", "🐕", "👩\u200d👧",
    "日本語", "。", "नमस्ते", "سلام",
    "\u2003", "\x0b", "\u200b", "ﬁ", "İ", "²", "<b>", "<|endoftext|>",
]  # fmt: skip
TINY = {
    "gpt2": ("gpt2", _GPT),
    "gptj": ("gptj", {**_GPT, "rotary_dim": 4}),
    "pythia": ("gpt_neox", {**_SIZES, "rotary_pct": 0.5}),
    "neox-sequential": ("gpt_neox", {**_SIZES, "use_parallel_residual": False}),
    "llama": ("llama", {**_GROUPED, "tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {**_GROUPED, "rope_parameters": _LLAMA3}),
    "llama-linear": ("llama", {**_SIZES, "rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "qwen2": ("qwen2", _GROUPED),
    "qwen3": ("qwen3", {**_GROUPED, "head_dim": 16}),
}


def shared(name):
    if not (DATA / name).exists():
        raise SkipTest(f"needs ../shared/data/{name}")
    return DATA / name


def seed_vocabularies():
    shutil.copytree(
        shared("tokenizers"), cache_dir() / "vocabularies", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    (cache_dir() / "vocabularies").chmod(0o755)


def reference_encoding(name):
    """tiktoken's own encoding, with its download replaced by the shared file."""
    from tiktoken import Encoding
    from tiktoken_ext import openai_public

    lines = shared(f"tokenizers/{name}.tiktoken").read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):
        return Encoding(**getattr(openai_public, name)())


def awkward_text(rng, pieces=60):
    return "".join(rng.choices(_AWKWARD, k=rng.randrange(pieces)))


def save_tiny(name, folder, changes=None, **saving):
    """A random transformers model, padded to 272 ids over a tokenizer of 257, saved in `folder`."""
    from transformers import AutoConfig, AutoModelForCausalLM

    model_type, settings = TINY[name][0], TINY[name][1] | (changes or {})
    config = AutoConfig.for_model(model_type, vocab_size=272, bos_token_id=256, eos_token_id=256, **settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():  # norms and biases too, so that a misplaced one shows
            parameter.add_(torch.randn(parameter.shape, generator=generator) * 0.2)
    model.save_pretrained(folder, **saving)
    byte_tokenizer(end_token=True).save(folder)
    return model.requires_grad_(False)


def designed(tiny, **changes):
    """A random model of a design that no hub family has."""
    config, generator = replace(Design().config(272, 48, 2, 64), **changes), torch.Generator().manual_seed(0)
    weights = {n: torch.randn(x.shape, generator=generator) / 4 for n, x in blank_network(config).state_dict().items()}
    return replace(tiny, network=network_with(config, weights), memo=Memo())


def random_dictionary(site, width=32, k=8, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"encoder": (64, width), "encoder_bias": (64,), "decoder": (64, width), "decoder_bias": (width,)}
    weights = {name: torch.randn(shape, generator=generator) / 4 for name, shape in shapes.items()}
    return Dictionary(reads=site, writes=site, k=k, **weights)


def edit_scores(model, fact, facts):
    """Edit one fact. Top-1 on it, its paraphrases, the subject's other facts and other people's; then seconds."""
    result = workbench.edit(model, fact.prompt, subject=fact.subject, target=fact.new_answer, force=True)
    own = [other for other in facts if other.subject == fact.subject and other is not fact]
    groups = (
        [(fact.prompt, fact.new_answer)],
        [(prompt, fact.new_answer) for prompt in fact.paraphrases],
        [(prompt, other.answer) for other in own for prompt in (other.prompt, *other.paraphrases)],
        [(other.prompt, other.answer) for other in facts if other.subject != fact.subject],
    )
    rates = [mean(answer.is_top for answer in drain(core.check_answers(result.model, each))) for each in groups]
    return [*rates, result.seconds]


def load_reference(name_or_folder):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name_or_folder, dtype=torch.float32, attn_implementation="eager")
    return model.requires_grad_(False)


def worst_kl(reference_logits, logits):
    expected, actual = reference_logits.double().log_softmax(-1), logits.double().log_softmax(-1)
    return (expected.exp() * (expected - actual)).sum(-1).max().item()


def plain_trace(reference, model, prompt, subject):
    """Causal tracing the plain way, on transformers' GPT-2: a clean row and ten blurred ones for every cell."""
    ids, layers = torch.tensor([model.encode(prompt)] * 11), reference.transformer.h
    noise, answer = subject_noise(model, subject[1] - subject[0], 0), reference(ids[:1]).logits[0, -1].argmax()
    size = window_of(len(layers))

    def cell(modules, token):
        def restore(_module, _inputs, output):
            states = output[0] if isinstance(output, tuple) else output
            states[1:, token] = states[0, token]

        handles = [module.register_forward_hook(restore) for module in modules]
        embedded = reference.transformer.wte(ids)
        embedded[1:, slice(*subject)] += noise
        chance = reference(inputs_embeds=embedded).logits[1:, -1].softmax(-1)[:, answer].mean()
        for handle in handles:
            handle.remove()
        return chance

    around = [layers[max(0, n - size // 2) : n - size // 2 + size] for n in range(len(layers))]
    restored = {
        "residual": [[layer] for layer in layers],
        "mlp": [[layer.mlp for layer in window] for window in around],
        "attention": [[layer.attn for layer in window] for window in around],
    }
    tokens = range(ids.shape[1])
    return {kind: np.array([[cell(each, n) for each in columns] for n in tokens]) for kind, columns in restored.items()}
