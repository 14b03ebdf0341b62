title: Ways to shorten the best recipe
description: Each arm costs about as much as 4,700 batches without SMART. The encoder is the 2-layer BERT.
seeds: 3
recipe:
  extends: ../../studies/recipes/best.yaml
  encoder: google/bert_uncased_L-2_H-128_A-2
  optimizer: {lr: 3e-4}
  select: last
  train_sample: 0
  tasks:
    sst: {limit: {test: 8}}
    qqp: {limit: {dev: 5000, test: 8}}
    sts: {limit: {test: 8}}
  stages:
    annealed: {steps: 550, epochs: 4, smart: {weight: 0}}
arms:
  no SMART: {}
  SMART on the tokens:
    note: It affords 816 annealed batches in place of 2,200.
    stages.annealed: {steps: 204, smart: {weight: 1}}
  SMART on the pooled vector:
    stages.annealed.smart: {weight: 1, perturb: pooled}
  no QQP stage:
    stages.pretrain_qqp.epochs: 0
    stages.annealed.steps: 1166
  equal shares:
    note: The last stage takes the three tasks in turn.
    stages.annealed: {schedule: alternating, steps: 183}
