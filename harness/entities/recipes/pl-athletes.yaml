# Polish athletes, selected as in Brzezinka (2026).
domain: athletes
wikidata:
  language: pl
  harvest:
    - where:
        P31: Q5  # human
        P27: Q36  # citizen of Poland
        P106: [Q937857, Q13381863, Q10833314, Q11513337, Q11338576, Q19204627, Q13382519, Q10843402, Q3665646,
               Q11774891, Q2309784, Q13141064, Q4009406, Q12299841]  # occupation
  first_month: 2025-07
  last_month: 2026-06
  gold: {answers: P106, birthplace: P19, birth_year: P569}
  gold_languages: en
tokenizers: [speakleash/Bielik-1.5B-v3.0-Instruct, speakleash/Bielik-11B-v3.0-Instruct]
