width: 2
seed: 0
