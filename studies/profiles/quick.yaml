about: a 2-layer BERT on fixed samples of the real data
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 20
steps: 0.14  # the share of STS that is kept, so that 755 steps are still one pass over it
train_sample: 200
rows:
  sst: {train: 1200, dev: 1101, test: 300}
  qqp: {train: 4000, dev: 1500, test: 300}
  sts: {train: 848, dev: 863, test: 300}
  cfimdb: {train: 240, dev: 100}
  cfimdb_all: {train: 270}
  nli: {train: 6000, dev: 1000, test: 300}
  sick: {train: 700, dev: 300}
  yelp: {train: 1260, dev: 300}
  amazon: {train: 1260, dev: 300}
  own: {train: 4000, dev: 1500, test: 1500}
