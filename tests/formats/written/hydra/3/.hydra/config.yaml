width: 16
seed: 1
lr: 0.05
