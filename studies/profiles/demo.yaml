about: a 2-layer BERT on a small synthetic set
encoder: google/bert_uncased_L-2_H-128_A-2
lr: 10
steps: 0.053  # 755 steps become one pass over STS
synthetic: true
train_sample: 100
rows:
  sst: {train: 480, dev: 300, test: 100}
  qqp: {train: 1600, dev: 400, test: 100}
  sts: {train: 328, dev: 300, test: 100}
  cfimdb: {train: 100, dev: 50}
  cfimdb_all: {train: 110}
  nli: {train: 1600, dev: 200, test: 100}
  sick: {train: 270, dev: 100}
  yelp: {train: 500, dev: 100}
  amazon: {train: 500, dev: 100}
  own: {train: 1600, dev: 400, test: 400}
