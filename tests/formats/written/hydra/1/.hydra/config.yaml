width: 2
seed: 1
lr: 0.05
