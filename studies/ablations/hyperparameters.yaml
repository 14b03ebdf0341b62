title: Learning rate and batch size
paper: {name: unbertlievable, table: 6}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  lr 1e-5, batch 8: {published: "LR 1e-5, batch 8 (BestBERT)"}
  lr 1e-5, batch 16: {published: "LR 1e-5, batch 16", batch_size: 16}
  lr 2e-5, batch 8: {published: "LR 2e-5, batch 8", optimizer.lr: 2e-5}
