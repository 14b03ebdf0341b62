width: 16
seed: 0
