"""The jobs, by name. __init__.pyi lists them. Each is imported on first use, so nothing need wait for torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
