"""Tokenizers, corpora and the fact world. Nothing here needs torch."""
