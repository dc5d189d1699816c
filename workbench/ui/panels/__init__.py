"""The panels, one package each."""
