"""Measurements of a model: loss on text and recall of facts."""
