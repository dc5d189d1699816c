"""Rank-one edits of facts."""
