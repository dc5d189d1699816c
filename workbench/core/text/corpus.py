"""Training text, and its split into training and validation tokens."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.text.files import read_text
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.tokenizer import Ids

VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Split:
    train: Ids
    validation: Ids


def read_documents(path: Path, encoding: str | None = None) -> Job[list[str]]:
    """A file, or each file below a folder that is not hidden."""
    files = [path]
    if path.is_dir():
        below = (each for each in sorted(path.rglob("*")) if each.is_file())
        files = [f for f in below if not any(part.startswith(".") for part in f.relative_to(path).parts)]
    documents = []
    for done, file in enumerate(files):
        yield Progress(f"Reading {path.name}", done, len(files))
        documents.append(read_text(file, encoding).replace("\r\n", "\n").replace("\r", "\n"))
    documents = [text for text in documents if text.strip()]
    if not documents:
        raise WorkbenchError(f"{path} is empty: it holds no text.")
    return documents


def split_tokens(documents: list[str], tokenizer: JsonTokenizer, seed: int) -> Job[Split]:
    """The last tenth is held out. Several documents are shuffled first, and each gets the end token."""
    several = len(documents) > 1
    encoded = []
    for done, text in enumerate(random.Random(seed).sample(documents, len(documents))):
        yield Progress("Tokenizing", done, len(documents))
        encoded.append(tokenizer.encode_array(text))
        encoded.append(np.array(tokenizer.end_ids if several else (), dtype=np.int32))
    ids = np.concatenate(encoded)
    cut = int(len(ids) * (1 - VALIDATION_SHARE))
    return Split(ids[:cut], ids[cut:])
