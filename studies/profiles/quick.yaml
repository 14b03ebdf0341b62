about: a 2-layer BERT, learning rates x10, on fixed samples of the real data
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 10
steps: 0.083  # the share of STS that is kept, so that 755 steps are still one pass over it
train_sample: 100
rows:
  sst: {train: 712, dev: 800, test: 200}
  qqp: {train: 2400, dev: 1000, test: 200}
  sts: {train: 504, dev: 600, test: 200}
  cfimdb: {train: 142, dev: 100}
  cfimdb_all: {train: 162}
  nli: {train: 4000, dev: 600, test: 200}
  sick: {train: 416, dev: 300}
  yelp: {train: 750, dev: 300}
  amazon: {train: 750, dev: 300}
  own: {train: 4000, dev: 1500, test: 1500}
