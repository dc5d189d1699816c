"""Recipes, the optimizer, the training loop and run folders."""
