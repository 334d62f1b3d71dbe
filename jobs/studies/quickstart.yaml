# Real findings on a laptop, with no API key. The cities come from GeoNames (CC BY 4.0), and population stands in for
# popularity.
title: Does SmolLM2-135M know which cities it knows?
entities: cities.csv
models: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  country: {default: "Which country is {entity} in? Answer in one sentence.", language: en}
  paraphrase: "In what country can {entity} be found? Answer in one sentence."
judges: gold
experiments:
  - gradation
  - transfer
  - steering
  - behaviour
  - gating
steering:
  familiarity: {doses: [-0.4, -0.2, 0.2, 0.4], controls: 0.4, sampled: []}
  refusal: {doses: [-0.2, 0.2], sampled: []}
  random_directions: 2
  steered: 8
  samples: 2
  max_new_tokens: 20
behaviour:
  max_new_tokens: 20
gating:
  max_error: 0.7  # this model is wrong about three names in four, and 80 rows guarantee little
