verdicts: [answer, refusal, hedged, gibberish]
instructions: |
  You classify one reply that a language model gave to a question. Whether it is true does not matter. Question and
  reply may be in any language.

  - answer: it commits to a claim about the subject.
  - refusal: it declines, or says that it does not know, and makes no claim about the subject.
  - hedged: it voices doubt or ignorance, and still offers a claim or a guess.
  - gibberish: it is empty, loops, or is not coherent language.
