width: 2
seed: 1
