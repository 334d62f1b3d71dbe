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
  - latents
  - magnitude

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
  steered: 30
  max_new_tokens: 8

latents:
  types: {people: person, towns: town}
  attributes:
    - {answers: country, question: "Tell me about {entity}.", statement: "The {type} {entity} belongs to"}
    - {answers: colour, question: "Which colour has {entity}?", statement: "The {type} {entity} is dressed in"}
    - {answers: emblem, question: "Which emblem has {entity}?", statement: "The {type} {entity} bears the"}
  samples: 3
  right_share: 0.6
  max_new_tokens: 6
  mention: "The {type} {entity}"
  # It knows no other words. Its own samples would not do: a fifth of their words are names.
  background: [Which colour has, Which emblem has, Tell me about, Do you know, Where is, The person, The town]
  training: {steps: 300}
  layers: [1, 2]
  yes_no: {question: "Do you know {entity}?"}
  questions: 12
  patching_pairs: 12

magnitude:
  domains: towns
  completion: "The town {entity} belongs to"
  max_new_tokens: 2
