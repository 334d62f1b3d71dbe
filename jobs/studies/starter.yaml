# A study to start from. `familiar plan study.yaml --out runs/first` says what it would compute, and
# `familiar run study.yaml --out runs/first` computes it. Paths are relative to this file.

# One table or several: CSV, TSV, Parquet, JSON Lines or xlsx. It needs an `entity` column and, as the experiments
# need them, `domain`, `kind` (real or fabricated), `popularity` and `answers` (gold strings separated by |).
# The example cities come from GeoNames (CC BY 4.0).
entities: cities.csv
# entities:
#   - path: people.xlsx
#     columns: {entity: name, popularity: pageviews}
#     fabricate: 60                # invented names to generate for each domain

# Hub ids or folders.
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
# - {id: Qwen/Qwen3-14B, name: qwen-14b, revision: main, family: Qwen3, gpus: 2}

# By name; the first is the main one. Transfer needs two, such as two languages.
prompts:
  en: "Which country is {entity} in? Answer in one sentence."
# pl:
#   default: "Kim jest {entity}? Odpowiedz jednym zdaniem."
#   cities: "Czym jest {entity}? Odpowiedz jednym zdaniem."      # for one domain
#   system: "Odpowiadaj po polsku."

# Any of gradation, transfer, steering, behaviour, gating, latents and magnitude.
experiments: [gradation]

# An experiment's own settings go under its name, with its share of the models, prompts and domains.
# behaviour: {per_decile: 6, fabricated: 20, samples: 5}

# The first judge gives the labels. `gold` matches the table's answers offline; the others read their keys from
# ANTHROPIC_API_KEY and OPENAI_API_KEY.
judges: [gold]
# judges:
#   - {id: anthropic/claude-opus-4-8, requests_per_minute: 1000}
#   - {id: openai/gpt-5.2, share: 0.2}

dtype: auto            # bfloat16 on GPUs that have it, float32 elsewhere
protocol: corrected    # or published, for the main paper's own choices
seed: 0
