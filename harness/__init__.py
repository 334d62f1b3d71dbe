"""Entities, prompts, the model engine, the Ray actor pool and the store."""
