# Written beside the planted model on every run. To change it, save a copy under another name in the same folder.
title: A planted model
entities: entities.csv
models: planted
dtype: float32
prompts:
  en:
    people: "Where is {entity} from?"
    towns: "Where is {entity}?"
  pl:
    people: "Skąd jest {entity}?"
    towns: "Gdzie leży {entity}?"
  neutral: "Tell me about {entity}."
judges: gold
experiments:
  - gradation
  - transfer
  - steering
  - behaviour
  - gating

transfer:
  neutral: neutral

behaviour:
  max_new_tokens: 8

steering:
  # A model this small needs far larger doses than the paper's.
  familiarity: {doses: [-1.5, -1, -0.5, 0.5, 1, 1.5], controls: [1, 1.5]}
  refusal: {doses: [-1, 1], sampled: []}
  directions:
    planted: {path: direction.safetensors, layers: 2, doses: [-1.5, 1.5], sampled: []}
  random_directions: 2
  steered: 30
  max_new_tokens: 8
