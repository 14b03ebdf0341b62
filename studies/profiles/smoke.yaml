about: a random micro-encoder on a few synthetic rows, to check that the study runs
encoder: micro
lr: 100
steps: 0.0035  # 755, 1069 and 3000 steps become 3, 4 and 11
synthetic: true
train_sample: 8
rows:
  sst: {train: 32, dev: 20, test: 8}
  qqp: {train: 64, dev: 20, test: 8}
  sts: {train: 24, dev: 20, test: 8}
  cfimdb: {train: 8, dev: 8}
  cfimdb_all: {train: 8}
  nli: {train: 24, dev: 12, test: 8}
  sick: {train: 10, dev: 8}
  yelp: {train: 10, dev: 10}
  amazon: {train: 10, dev: 10}
  own: {train: 64, dev: 32, test: 32}
