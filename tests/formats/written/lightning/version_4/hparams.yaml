width: 16
seed: 1
