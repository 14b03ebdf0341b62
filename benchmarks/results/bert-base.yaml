title: BERT-base for 300 steps
description: Short enough for two cores. It shows that the real encoder learns, and compares no methods.
seeds: 1
recipe:
  extends: ../../studies/recipes/minbert.yaml
  optimizer: {lr: 3e-5, warmup: 0.1}
  select: last
  train_sample: 0
  tasks:
    sst: {limit: &limit {dev: 150, test: 8}}
    qqp: {limit: *limit}
    sts: {limit: *limit}
  stages:
    train: {schedule: alternating, steps: 100}
arms:
  untrained: {stages.train.epochs: 0}
  300 steps: {}
