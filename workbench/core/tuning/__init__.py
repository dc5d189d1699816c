"""Objectives for the training loop that take a base model further."""
