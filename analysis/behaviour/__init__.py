"""What a model says: correctness and refusal by popularity, and how far judges agree on it."""
