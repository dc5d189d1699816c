"""The forward pass one operation at a time, with its real numbers, and one step of learning."""
