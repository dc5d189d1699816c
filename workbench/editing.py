"""The Python API for tracing, reports, fact files and patches. One fact is edited by `workbench.edit`."""

from workbench import core
from workbench.core.editing.request import EditOptions
from workbench.core.events import blocking
from workbench.core.model.edits import Update
from workbench.core.text.fact_files import read_fact_file

__all__ = ["EditOptions", "Update", "read_fact_file"]

trace = blocking(core.trace)
trace_facts = blocking(core.trace_facts)
examples = blocking(core.edit_examples)
report = blocking(core.edit_report)
compare_methods = blocking(core.compare_methods)
score_each = blocking(core.score_each)
keep_facts = blocking(core.keep_facts)
save_patch = core.save_patch
apply_patch = core.apply_patch
