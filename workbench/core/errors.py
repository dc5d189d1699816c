"""The failures a user can act on, as opposed to bugs."""


class WorkbenchError(Exception):
    """Bad input or an impossible request. The message is one line: the cause, then the remedy."""


def first_line(error: BaseException) -> str:
    """torch follows its reason with lines of advice."""
    return str(error).strip().partition("\n")[0]


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation as a RuntimeError whose wording depends on the device."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(x in str(error) for x in phrases))


def explain(error: BaseException) -> str | None:
    """One line for a failure that the user can remedy, or None for a bug."""
    if isinstance(error, WorkbenchError):
        return " ".join(str(error).splitlines())
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if is_out_of_memory(error) and any(name in str(error) for name in ("CUDA", "CUBLAS", "MPS")):
        return (
            "The GPU's memory ran out. Close other models or programs, use a smaller batch or prompt, "
            "choose the precision bf16, or choose the device cpu."
        )
    if is_out_of_memory(error):
        return "Memory ran out. Use a smaller model, batch or prompt, or close other models."
    return None
