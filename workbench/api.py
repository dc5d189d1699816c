"""The Python API: each function runs a core job to its end. torch is imported by the first that needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import core
from workbench.core.editing.request import Edited, EditOptions
from workbench.core.errors import WorkbenchError
from workbench.core.events import drain
from workbench.core.sampling.options import Sample, SampleOptions
from workbench.core.training.recipe import Controls, Trained, TrainOptions
from workbench.core.tuning.options import Tuned, TuneOptions

if TYPE_CHECKING:
    from torch import Tensor

    from workbench.core.model.model import Model
    from workbench.core.text.chat import Message
    from workbench.core.text.corpus import Corpus
    from workbench.core.text.prompts import Prompt
    from workbench.core.text.tokenizer import Tokenizer

OnEvent = Callable[[object], None] | None


def load(name: str | Path, *, device: str = "auto", dtype: str = "auto", on_event: OnEvent = None) -> Model:
    """Open a hub name, a model folder or a run folder."""
    return drain(core.open_model(name, device, dtype), on_event)


def load_tokenizer(name: str | Path) -> Tokenizer:
    """Open an encoding by name, `bytes`, a tokenizer file, or a model's tokenizer."""
    return drain(core.open_tokenizer(name))


def train(
    corpus: Corpus | str | Path | None,
    out: str | Path,
    *,
    resume: bool = False,
    recipe: str | Path | None = None,
    base: Model | None = None,
    controls: Controls | None = None,
    device: str = "auto",
    dtype: str = "auto",
    on_event: OnEvent = None,
    **options: Any,
) -> Trained:
    """Train on a file, a folder, a Corpus or "facts". `options` are the fields of TrainOptions."""
    chosen = TrainOptions(**options)
    job = core.train(
        corpus, out, chosen, resume=resume, recipe=recipe, base=base, controls=controls, device=device, dtype=dtype
    )
    return drain(job, on_event)


def tune(
    model: Model,
    source: str | Path,
    out: str | Path,
    *,
    controls: Controls | None = None,
    dtype: str = "auto",
    on_event: OnEvent = None,
    **options: Any,
) -> Tuned:
    """Tune a copy of the model on a file of records or "facts". `options` are the fields of TuneOptions."""
    return drain(core.tune(model, source, out, TuneOptions(**options), controls, dtype), on_event)


def inspect(model: Model, prompt: Prompt, *, last_only: bool = False) -> dict[str, Tensor]:
    """Ids, attention patterns and feed-forward activations by site name, and logits at all positions or the last."""
    return drain(core.inspect(model, prompt, last_only=last_only))


def edit(
    model: Model,
    prompt: str,
    *,
    subject: str,
    target: str,
    force: bool = False,
    on_event: OnEvent = None,
    **options: Any,
) -> Edited:
    """Rewrite a fact; the result's `model` has the edit. One that fails or does damage raises, unless forced."""
    result = drain(core.edit(model, prompt, subject, target, EditOptions(**options)), on_event)
    if result.fault and not force:
        raise WorkbenchError(f"{result.fault} Try another layer, or force it.")
    return result


def sample(model: Model, prompt: Prompt, *, on_event: OnEvent = None, **options: Any) -> Sample:
    """Continue a text or ids. `options` are the fields of SampleOptions."""
    return drain(core.sample(model, prompt, SampleOptions(**options), details=bool(on_event)), on_event)


def chat(model: Model, messages: Sequence[Message], *, on_event: OnEvent = None, **options: Any) -> Sample:
    """The assistant's next turn after messages that each have a role and content."""
    return sample(model, core.chat_ids(model.tokenizer, messages), on_event=on_event, **options)


def export(model: Model, out: str | Path, format: str = "transformers") -> Path:
    """Write a new folder that transformers or onnxruntime loads, edits included, or a LoRA run's adapter for peft."""
    if format not in ("transformers", "onnx", "peft"):
        raise WorkbenchError(f"The format must be transformers, onnx or peft, not {format!r}.")
    return drain(getattr(core, f"export_{format}")(model, out))
