"""The Sample panel."""
