title: SMART regularisation
description: SMART as smart-pytorch runs it, in every stage, with KL for SST and QQP and MSE for STS.
paper: {name: unbertlievable, table: 5}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  no SMART: {published: No SMART (BestBERT)}
  SMART: {published: With SMART, smart.weight: 0.02}
