"""Dictionaries of features: training them, measuring them, and their files."""
