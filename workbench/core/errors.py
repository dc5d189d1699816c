"""The failures a user can act on, as opposed to bugs."""


class WorkbenchError(Exception):
    """Bad input or an impossible request. The message is one line: the cause, then the remedy."""


def explain(error: BaseException) -> str | None:
    """One line for a failure that the user can remedy, or None for a bug."""
    if isinstance(error, WorkbenchError):
        return " ".join(str(error).splitlines())
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    # torch reports a failed allocation as a RuntimeError whose wording depends on the device.
    if isinstance(error, MemoryError) or any(
        phrase in str(error) for phrase in ("out of memory", "can't allocate memory", "not enough memory")
    ):
        return "Memory ran out. Use a smaller model, batch or prompt, or close other models."
    return None
