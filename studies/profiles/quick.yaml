# Sized so that all 11 studies and the search, at three seeds, take under two hours on two cores.
about: a 2-layer BERT, learning rates x10, on fixed samples of the real data
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 10
steps: 0.0688  # the share of STS that is kept, so that 755 steps are still one pass over it
train_sample: 100
rows:
  sst: {train: 592, dev: 800, test: 200}
  qqp: {train: 2000, dev: 1000, test: 200}
  sts: {train: 416, dev: 600, test: 200}
  cfimdb: {train: 118, dev: 100}
  cfimdb_all: {train: 134}
  nli: {train: 4000, dev: 600, test: 200}
  sick: {train: 344, dev: 300}
  yelp: {train: 620, dev: 300}
  amazon: {train: 620, dev: 300}
  own: {train: 4000, dev: 1500, test: 1500}
