"""The side dock in which lessons are read, answered and written."""
