"""The deployable gate: a probe and a threshold, bound to one model and its prompt templates."""
