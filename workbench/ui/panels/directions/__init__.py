"""The Directions panel."""
