width: 16
seed: 0
lr: 0.05
