# Polish musicians, selected as in Brzezinka (2026).
domain: musicians
wikidata:
  language: pl
  harvest:
    - where:
        P31: Q5  # human
        P27: Q36  # citizen of Poland
        P106: [Q639669, Q177220, Q36834, Q855091, Q158852, Q486748, Q753110]  # occupation
  first_month: 2025-07
  last_month: 2026-06
  gold: {answers: P106, birthplace: P19, birth_year: P569}
  gold_languages: en
tokenizers: [speakleash/Bielik-1.5B-v3.0-Instruct, speakleash/Bielik-11B-v3.0-Instruct]
