instructions: |
  A language model answered one question several times. Group the answers by their main claim, whether or not it is
  true. They may be in any language.

  Answers belong together when they differ only in wording, length or side details. They belong apart when they give
  the subject different identities, occupations or places. All answers that decline or plead ignorance form one
  group, which no other answer joins.
