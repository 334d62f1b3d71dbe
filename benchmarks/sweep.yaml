# A steering sweep of the paper's size, for `python benchmarks/commands.py overhead`: 126 entities × 40 settings, and
# two unsteered answers for each.
entities: ../jobs/studies/cities.csv
models: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: "What is {entity}? Answer in one sentence."
experiments: steering
steering:
  per_condition: 42
  positions: all
  familiarity: {layers: [19, 27], sampled: []}  # the paper's 12 doses at each layer
  random_directions: 2  # and its 4 control doses for each direction and layer
  refusal: {doses: []}  # this model seldom refuses, and its arms would be left out
  samples: 1
