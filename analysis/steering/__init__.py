"""Directions, dose–response curves and their report section. Plain functions on arrays and frames."""
