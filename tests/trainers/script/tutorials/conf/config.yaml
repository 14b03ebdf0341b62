defaults:
  - model: small
  - _self_
lr: 0.001
epochs: 3
seed: 42
out: .
