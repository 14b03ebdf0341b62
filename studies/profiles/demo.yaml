about: a 2-layer BERT, learning rates x10, on a small synthetic set
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 10
steps: 0.026  # 755 steps become one pass over STS
synthetic: true
train_sample: 50
rows:
  sst: {train: 224, dev: 200, test: 100}
  qqp: {train: 720, dev: 200, test: 100}
  sts: {train: 160, dev: 200, test: 100}
  cfimdb: {train: 44, dev: 20}
  cfimdb_all: {train: 52}
  nli: {train: 720, dev: 100, test: 100}
  sick: {train: 132, dev: 100}
  yelp: {train: 236, dev: 100}
  amazon: {train: 236, dev: 100}
  own: {train: 1600, dev: 400, test: 400}
