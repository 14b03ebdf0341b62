title: How sentence pairs are encoded
paper: {name: unbertlievable, table: 2}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  cross: {published: Cross-encoding (BestBERT)}
  combo: {published: Combo, tasks.sts.encoding: cosine}
  bi: {published: Bi-encoding, tasks.qqp.encoding: bi, tasks.sts.encoding: bi}
