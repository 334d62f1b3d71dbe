"""Abstention gates compared: their scores, how well those rank errors, and what a threshold on them guarantees."""
