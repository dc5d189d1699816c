"""The Circuits panel."""
