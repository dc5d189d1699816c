"""Logit filters and decoding."""
