# Polish cities, towns and villages, selected as in Brzezinka (2026).
domain: cities
wikidata:
  language: pl
  harvest:
    - where: {P31: [Q515, Q3957], P17: Q36}  # a city or a town, in Poland
      limit: 2000
    - where: {P31: Q3558970}  # a village of Poland
  first_month: 2025-07
  last_month: 2026-06
  gold: {answers: P131}  # the administrative unit that it lies in
  gold_languages: en
tokenizers: [speakleash/Bielik-1.5B-v3.0-Instruct, speakleash/Bielik-11B-v3.0-Instruct]
