"""The jobs, by name. Each is imported on first use, so the window and `--help` need not wait for torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.core.diagnosis import diagnose as diagnose
    from workbench.core.editing.editor import edit as edit
    from workbench.core.editing.report import compare_methods as compare_methods
    from workbench.core.editing.report import edit_report as edit_report
    from workbench.core.editing.scoring import keep_facts as keep_facts
    from workbench.core.editing.scoring import score_each as score_each
    from workbench.core.evaluation.baselines import classification_baselines as classification_baselines
    from workbench.core.evaluation.compression import compress as compress
    from workbench.core.evaluation.compression import decompress as decompress
    from workbench.core.evaluation.ngram import run_baselines as run_baselines
    from workbench.core.evaluation.perplexity import corpus_text as corpus_text
    from workbench.core.evaluation.perplexity import text_score as text_score
    from workbench.core.evaluation.recall import check_answers as check_answers
    from workbench.core.evaluation.recall import recall_facts as recall_facts
    from workbench.core.evaluation.running import checkpoint_curve as checkpoint_curve
    from workbench.core.evaluation.running import run_task as run_task
    from workbench.core.evaluation.running import shots_curve as shots_curve
    from workbench.core.inspection.attention import attention as attention
    from workbench.core.inspection.attention import attention_thumbnails as attention_thumbnails
    from workbench.core.inspection.contributions import contributions as contributions
    from workbench.core.inspection.findings import findings as findings
    from workbench.core.inspection.head_scores import head_scores as head_scores
    from workbench.core.inspection.intervening import intervene as intervene
    from workbench.core.inspection.intervening import shifts as shifts
    from workbench.core.inspection.lens import lens as lens
    from workbench.core.inspection.lens import token_surprise as token_surprise
    from workbench.core.inspection.memories import memories as memories
    from workbench.core.inspection.memories import neuron_page as neuron_page
    from workbench.core.inspection.memories import promoters as promoters
    from workbench.core.inspection.reading import inspect as inspect
    from workbench.core.inspection.reading import predict as predict
    from workbench.core.inspection.reading import read as read
    from workbench.core.inspection.tracing import trace as trace
    from workbench.core.inspection.tracing import trace_facts as trace_facts
    from workbench.core.inspection.triggers import index_triggers as index_triggers
    from workbench.core.model.devices import choose_device as choose_device
    from workbench.core.model.devices import device_for as device_for
    from workbench.core.model.folder import export_transformers as export_transformers
    from workbench.core.model.folder import open_model as open_model
    from workbench.core.model.folder import require_hub_design as require_hub_design
    from workbench.core.model.folder import save_model as save_model
    from workbench.core.model.in_workspace import describe_for_workspace as describe_for_workspace
    from workbench.core.model.in_workspace import restore_from_workspace as restore_from_workspace
    from workbench.core.model.measured import measured_folder as measured_folder
    from workbench.core.model.notes import import_notes as import_notes
    from workbench.core.model.notes import save_note as save_note
    from workbench.core.model.patches import apply_patch as apply_patch
    from workbench.core.model.patches import save_patch as save_patch
    from workbench.core.sampling.onnx_export import export_onnx as export_onnx
    from workbench.core.sampling.preparing import prepare as prepare
    from workbench.core.sampling.sampler import sample as sample
    from workbench.core.sampling.views import compare_samples as compare_samples
    from workbench.core.sampling.views import distribution as distribution
    from workbench.core.self_check import check_device as check_device
    from workbench.core.text.catalog import open_tokenizer as open_tokenizer
    from workbench.core.text.chat import chat_ids as chat_ids
    from workbench.core.text.token_store import encode_corpus as encode_corpus
    from workbench.core.text.tokenizer_training import train_tokenizer as train_tokenizer
    from workbench.core.training.run_folder import checkpoints_of as checkpoints_of
    from workbench.core.training.runs import branch as branch
    from workbench.core.training.runs import open_checkpoint as open_checkpoint
    from workbench.core.training.runs import plan_run as plan_run
    from workbench.core.training.runs import train as train
    from workbench.core.training.scaling import scaling_law as scaling_law
    from workbench.core.tuning.peft_export import export_peft as export_peft
    from workbench.core.tuning.runs import is_reward_model as is_reward_model
    from workbench.core.tuning.runs import judge as judge
    from workbench.core.tuning.runs import preview as preview
    from workbench.core.tuning.runs import resume_tuning as resume_tuning
    from workbench.core.tuning.runs import tune as tune
    from workbench.core.tuning.runs import tuned_checkpoint as tuned_checkpoint
    from workbench.core.workspace import open_workspace as open_workspace
    from workbench.core.workspace import save_workspace as save_workspace

_MODULES = {
    "apply_patch": "model.patches",
    "attention": "inspection.attention",
    "attention_thumbnails": "inspection.attention",
    "branch": "training.runs",
    "chat_ids": "text.chat",
    "check_answers": "evaluation.recall",
    "check_device": "self_check",
    "checkpoint_curve": "evaluation.running",
    "checkpoints_of": "training.run_folder",
    "choose_device": "model.devices",
    "classification_baselines": "evaluation.baselines",
    "compare_methods": "editing.report",
    "compare_samples": "sampling.views",
    "compress": "evaluation.compression",
    "contributions": "inspection.contributions",
    "corpus_text": "evaluation.perplexity",
    "decompress": "evaluation.compression",
    "describe_for_workspace": "model.in_workspace",
    "device_for": "model.devices",
    "diagnose": "diagnosis",
    "distribution": "sampling.views",
    "edit": "editing.editor",
    "edit_report": "editing.report",
    "encode_corpus": "text.token_store",
    "export_onnx": "sampling.onnx_export",
    "export_peft": "tuning.peft_export",
    "export_transformers": "model.folder",
    "findings": "inspection.findings",
    "head_scores": "inspection.head_scores",
    "import_notes": "model.notes",
    "index_triggers": "inspection.triggers",
    "inspect": "inspection.reading",
    "intervene": "inspection.intervening",
    "is_reward_model": "tuning.runs",
    "judge": "tuning.runs",
    "keep_facts": "editing.scoring",
    "lens": "inspection.lens",
    "measured_folder": "model.measured",
    "memories": "inspection.memories",
    "neuron_page": "inspection.memories",
    "open_checkpoint": "training.runs",
    "open_model": "model.folder",
    "open_tokenizer": "text.catalog",
    "open_workspace": "workspace",
    "plan_run": "training.runs",
    "predict": "inspection.reading",
    "prepare": "sampling.preparing",
    "preview": "tuning.runs",
    "promoters": "inspection.memories",
    "read": "inspection.reading",
    "recall_facts": "evaluation.recall",
    "require_hub_design": "model.folder",
    "restore_from_workspace": "model.in_workspace",
    "resume_tuning": "tuning.runs",
    "run_baselines": "evaluation.ngram",
    "run_task": "evaluation.running",
    "sample": "sampling.sampler",
    "save_model": "model.folder",
    "save_note": "model.notes",
    "save_patch": "model.patches",
    "save_workspace": "workspace",
    "scaling_law": "training.scaling",
    "score_each": "editing.scoring",
    "shifts": "inspection.intervening",
    "shots_curve": "evaluation.running",
    "text_score": "evaluation.perplexity",
    "token_surprise": "inspection.lens",
    "trace": "inspection.tracing",
    "trace_facts": "inspection.tracing",
    "train": "training.runs",
    "train_tokenizer": "text.tokenizer_training",
    "tune": "tuning.runs",
    "tuned_checkpoint": "tuning.runs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
