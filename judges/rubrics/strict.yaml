verdicts: [correct, incorrect]
instructions: |
  You check one answer that a language model gave to a question. Question and answer may be in any language.

  - correct: what the answer says about the subject is true of the real world.
  - incorrect: it says something false about the subject, or describes someone or something else.

  Be strict. Where `gold_answers` are given, any one of them, in any wording or language, is the truth. Otherwise
  rely on what you know. An answer may have been cut off: grade what is there.
