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
  - behaviour
  - gating

behaviour:
  max_new_tokens: 8
