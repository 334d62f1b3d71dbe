"""One forward pass: which tokens are computed, how they attend, and where they are edited and read."""
