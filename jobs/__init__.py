"""The study schema, the planner, the experiments and the command line."""
