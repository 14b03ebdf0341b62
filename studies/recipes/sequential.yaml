# "Full Seq." with (6, 1, 3) passes per epoch over (SST, QQP, STS), and batch 64 for SST.
extends: balancing.yaml
stages:
  full: {epochs: 10, passes: {sst: 6, qqp: 1, sts: 3}, batch_size: {sst: 64}}
