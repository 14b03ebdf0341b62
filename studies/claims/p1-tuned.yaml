title: Cross-encoding against bi-encoding, each tuned
description: The first claim of P1, with a learning rate and a batch size for each arm.
profile: claims
seeds: 5
max_seeds: 20
margin: 0.01
recipe:
  extends: ../recipes/bestbert.yaml
  # The profile's own encoder, so that the learning rates below run as they are written.
  encoder: google/bert_uncased_L-2_H-128_A-2
tune:
  trials: 12
  max_trials: 24
  space:
    optimizer.lr: {low: 3e-5, high: 3e-3, log: true}
    batch_size: [8, 16, 32, 64]
arms:
  cross-encoding: {}
  bi-encoding: {tasks.qqp.encoding: bi, tasks.sts.encoding: bi}
