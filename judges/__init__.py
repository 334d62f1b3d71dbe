"""Rubrics, providers, rate limiting and the judge pool."""
