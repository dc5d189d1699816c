"""The window. Nothing here imports torch: panels hand core jobs to the worker."""
