"""Statistics on arrays and frames, one module per result; figures and the report."""
