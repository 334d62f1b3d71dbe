"""Build an entity table from a recipe: real entities by decile of popularity, their gold answers, and controls."""
