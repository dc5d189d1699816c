"""Prediction is compression: a model's probabilities drive a range coder."""

import gzip
import hashlib
import lzma
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any

import constriction
import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.ngram import adaptive_trigram_bits
from workbench.core.evaluation.results import Compressed
from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.model.products import usual_kernels
from workbench.core.sampling.decoding import Texts, drawable
from workbench.core.sampling.engines import TorchEngine
from workbench.core.storage import FORMAT_VERSION
from workbench.core.text.tokenizer import utf8

MAX_TOKENS = 1_000_000
_MAGIC = b"LMWZ"
# magic, version, the model, a checksum of the first probabilities, tokens, the text's checksum
_HEADER = struct.Struct("<4sB8sII8s")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def _identity(model: Model) -> bytes:
    return _digest((model.identity() + model.tokenizer.fingerprint).encode())


def _walk(model: Model, count: int, label: str, next_token: Callable[[int, np.ndarray], int]) -> Job[list[int]]:
    """The one path of both directions: token by token, so that both see the same arithmetic.

    It uses no packed matrices, as whether there are any depends on the memory that is free.
    """
    start, context = model.encode(""), model.network.config.context
    texts, engine = Texts([start], context), TorchEngine(model, min(context, len(start) + count))
    for step in range(count):
        yield Progress(label, step, count)
        with usual_kernels():
            logits = drawable(model, engine.logits(texts.ids[:, texts.start :])[0, 0])
        texts.append([next_token(step, logits.cpu().double().softmax(-1).numpy())])
    return list(texts.ids[0, len(start) :].tolist())


def _categorical(probabilities: np.ndarray) -> Any:
    return constriction.stream.model.Categorical(probabilities, perfect=False)


def _spelled(model: Model, ids: list[int]) -> bytes:
    return b"".join(map(model.tokenizer.token_bytes, ids))


def compress(model: Model, text: str) -> Job[Compressed]:
    if len(text) > 8 * MAX_TOKENS or len(ids := model.tokenizer.encode(text)) > MAX_TOKENS:
        raise WorkbenchError(f"The text has more than {MAX_TOKENS:,} tokens, the limit for compression.")
    raw = utf8(text)
    if _spelled(model, ids) != raw:
        raise WorkbenchError(f"The tokenizer of {model.name} would alter this text, so it could not be restored.")
    coder, arithmetic, bits = constriction.stream.queue.RangeEncoder(), 0, 0.0

    def encode(step: int, probabilities: np.ndarray) -> int:
        nonlocal arithmetic, bits
        arithmetic = arithmetic if step else zlib.crc32(probabilities.data)
        bits -= math.log2(max(probabilities[ids[step]], 1e-300))
        coder.encode(ids[step], _categorical(probabilities))
        return ids[step]

    yield from _walk(model, len(ids), "Compressing", encode)
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, _identity(model), arithmetic, len(ids), _digest(raw))
    data = header + coder.get_compressed().astype("<u4").tobytes()
    sizes = {"text": len(raw), "gzip": len(gzip.compress(raw)), "xz": len(lzma.compress(raw))}
    sizes |= {"trigram counts": math.ceil(adaptive_trigram_bits(raw) / 8), "model": len(data)}
    return Compressed(data, len(header), bits / 8, sizes)


def decompress(model: Model, data: bytes) -> Job[str]:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC) or (len(data) - _HEADER.size) % 4:
        raise WorkbenchError("This is not a file that LM Workbench compressed, or it is cut short.")
    _, version, identity, arithmetic, count, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION or count > MAX_TOKENS:
        raise WorkbenchError(f"The file is damaged, or has format version {version} and needs a newer LM Workbench.")
    if identity != _identity(model):
        raise WorkbenchError(f"The file was compressed with another model than {model.title}.")
    coder = constriction.stream.queue.RangeDecoder(np.frombuffer(data[_HEADER.size :], "<u4").astype(np.uint32))
    lost = WorkbenchError("The text cannot be restored: the file is damaged, or this machine's arithmetic differs.")

    def decode(step: int, probabilities: np.ndarray) -> int:
        if not step and zlib.crc32(probabilities.data) != arithmetic:
            raise WorkbenchError(
                "This machine's arithmetic differs from that of the one that compressed the file. "
                "Decompress it on that machine, with the version of torch that it had then."
            )
        try:
            return int(coder.decode(_categorical(probabilities)))
        except (AssertionError, ValueError) as error:
            raise lost from error

    raw = _spelled(model, (yield from _walk(model, count, "Decompressing", decode)))
    if _digest(raw) != checksum:
        raise lost
    return raw.decode()
