"""What a model computes on a prompt: predictions, attention and feed-forward memories."""
