"""The Walkthrough panel."""
