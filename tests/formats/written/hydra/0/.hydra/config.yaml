width: 2
seed: 0
lr: 0.05
