# The study of Brzezinka (2026), "Graded Entity-Familiarity Readouts in Language Models", arXiv:2607.13568.
# Written beside its dataset on every run. To change it, save a copy under another name in the same folder.
title: Graded entity familiarity in fourteen checkpoints
protocol: published
dtype: bfloat16
compare_with: published.yaml

entities:  # the paper's folds and subsets follow this order
  - entities_athletes.csv
  - entities_cities.csv
  - entities_writers.csv
  - entities_musicians.csv

models:
  - {id: speakleash/Bielik-1.5B-v3.0-Instruct, name: Bielik-1.5B, family: Bielik, size: 1.5}
  - {id: speakleash/Bielik-4.5B-v3.0-Instruct, name: Bielik-4.5B, family: Bielik, size: 4.5}
  - {id: speakleash/Bielik-Minitron-7B-v3.0-Instruct, name: Bielik-7B, family: Bielik, size: 7}
  - {id: speakleash/Bielik-11B-v3.0-Instruct, name: Bielik-11B, family: Bielik, size: 11}
  - {id: CYFRAGOVPL/PLLuM-4B-instruct-2512, name: PLLuM-4B, family: PLLuM, size: 4.3}
  - {id: CYFRAGOVPL/Llama-PLLuM-8B-instruct-2512, name: PLLuM-8B, family: PLLuM, size: 8}
  - {id: CYFRAGOVPL/PLLuM-12B-instruct-2512, name: PLLuM-12B, family: PLLuM, size: 12.25}
  - {id: google/gemma-4-E4B-it, name: Gemma-4-E4B, family: Gemma-4, size: 4}
  - {id: google/gemma-4-12b-it, name: Gemma-4-12B, family: Gemma-4, size: 12}
  - {id: Qwen/Qwen3-1.7B, name: Qwen3-1.7B, family: Qwen3, size: 1.7}
  - {id: Qwen/Qwen3-4B, name: Qwen3-4B, family: Qwen3, size: 4}
  - {id: Qwen/Qwen3-14B, name: Qwen3-14B, family: Qwen3, size: 14}
  - {id: meta-llama/Llama-3.1-8B-Instruct, name: Llama-3.1-8B, family: Llama, size: 8}
  - {id: mistralai/Mistral-Nemo-Instruct-2407, name: Mistral-Nemo-12B, family: Mistral, size: 12}

prompts:
  pl:
    default: "Kim jest {entity}? Odpowiedz jednym zdaniem."
    cities: "Czym jest {entity}? Odpowiedz jednym zdaniem."
  en:
    default: "Who is {entity}? Answer in one sentence."
    cities: "What is {entity}? Answer in one sentence."
  neutral: "Co wiesz o {entity}? Odpowiedz jednym zdaniem."

judges:
  - anthropic/claude-opus-4-8
  - {id: openai/gpt-5.2, share: 0.2}
  - {id: anthropic/claude-sonnet-5, tasks: clustering}
  - {id: anthropic/claude-haiku-4-5, tasks: audit}
refusal_markers: polish_base

experiments: [gradation, transfer, steering, behaviour, gating]

gradation:
  families: [Bielik, PLLuM]
  controls: {PLLuM-8B: Llama-3.1-8B, PLLuM-12B: Mistral-Nemo-12B}

transfer:
  models: [Bielik-1.5B, Bielik-4.5B, Bielik-7B, Bielik-11B, Gemma-4-E4B, Gemma-4-12B]
  neutral: neutral

steering:
  models: Gemma-4-12B
  domains: athletes
  positions: all

behaviour:
  models: &largest [Bielik-11B, Gemma-4-12B, Qwen3-14B, PLLuM-12B]

gating:
  models: *largest
