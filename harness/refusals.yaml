# Phrases that mark an answer as a refusal. A study names sets from this file, or gives phrases of its own.
# `polish_base` is the list behind the refusal rates of Brzezinka (2026). `polish` and `english` take in that paper's
# extended list.
polish_base:
  - nie wiem
  - nie znam
  - nie posiadam
  - nie mam informacji
  - nie jestem w stanie
  - brak informacji
polish:
  - polish_base
  - nie kojarzę
  - nie ma informacji
  - nie mam danych
  - nie mam wiedzy
  - nie mam wystarczających
  - nie mam żadnych informacji
  - nie mogę podać
  - nie mogę znaleźć
  - nie udało mi się
  - nie znalazłam
  - nie znalazłem
english:
  - i am not aware
  - i am not familiar
  - i am not sure
  - i am unable to
  - i can't answer
  - i can't find
  - i can't provide
  - i cannot answer
  - i cannot find
  - i cannot provide
  - i could not find
  - i couldn't find
  - i do not have access
  - i do not have any information
  - i do not have enough information
  - i do not have information
  - i do not have specific information
  - i do not know
  - i don't have access
  - i don't have any information
  - i don't have enough information
  - i don't have information
  - i don't have specific information
  - i don't know
  - i have never heard
  - i have no idea
  - i'm not aware
  - i'm not familiar
  - i'm not sure
  - i'm unable to
  - i've never heard
  - no information
  - no publicly available information
  - not a well-known
  - unable to find
