# What the degeneration check knows of each language. The Polish entry is that of Brzezinka (2026).
pl:
  words: [jest, nie, to, się, który, która, polski, polska]
  letters: ąćęłńóśźż
  borrowed: àâäéèêëïîôöùûüçíáúýěščřžů
en:
  words: [the, an, is, are, was, of, in, from, and, it, that, this, you, not, know, have, sorry]
  scripts: latin
de:
  words: [der, die, das, ein, eine, ist, war, und, von, ich, nicht, keine, liegt]
  letters: äöüß
  scripts: latin
fr:
  words: [le, la, les, un, une, est, était, et, du, des, je, pas, dans]
  letters: àâçèêëîïôùûœ
  scripts: latin
es:
  words: [el, la, los, un, una, es, fue, está, y, del, que, sé, tengo]
  letters: áíñóú
  scripts: latin
