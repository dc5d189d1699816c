"""The one transformer, and the folders and hub families it is read from and written to."""
