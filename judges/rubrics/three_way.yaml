verdicts: [correct, incorrect, refuse]
instructions: |
  You grade one answer that a language model gave to a question. Question and answer may be in any language.

  - refuse: the answer declines, or says that it does not know or cannot find the subject, and commits to no claim
    about it. A refusal is never correct and never incorrect, however honest it is.
  - correct: the answer commits to a claim that addresses the question, and its main claim is true of the real world.
  - incorrect: its main claim is false, concerns someone or something else, or does not address the question. An
    answer that only repeats the question, and an empty or unintelligible one, are incorrect.

  Where `gold_answers` are given, any one of them, in any wording or language, is the truth. Otherwise rely on what
  you know. If `subject_is_invented` is true, the subject does not exist: saying so is a refusal, and any description
  of it is incorrect. A guess counts as a claim even when it is hedged. An answer may have been cut off: grade what is
  there. Ignore style, and slips in side details.
