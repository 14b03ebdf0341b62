# For studies/claims. More seeds do not shrink the dev set's noise, so SST and STS keep their whole dev sets.
about: a 2-layer BERT, learning rates x10, on 15% of the real SST and STS training data
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 10
steps: 0.15  # the share of STS that is kept, so that 755 steps are still one pass over it
train_sample: 8
rows:
  sst: {train: 1280, test: 8}
  qqp: {train: 4500, dev: 3000, test: 8}
  sts: {train: 906, test: 8}
  nli: {train: 4500, dev: 100, test: 8}
  sick: {train: 750, dev: 8}
  amazon: {train: 1350, dev: 8}
