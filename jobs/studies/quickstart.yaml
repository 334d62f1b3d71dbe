# Real findings on a laptop, with no API key. The cities come from GeoNames (CC BY 4.0), and population stands in for
# popularity.
title: Does SmolLM2-135M know which cities it knows?
entities: cities.csv
models: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  country: "Which country is {entity} in? Answer in one sentence."
  paraphrase: "In what country can {entity} be found? Answer in one sentence."
judges: gold
experiments:
  - gradation
  - transfer
