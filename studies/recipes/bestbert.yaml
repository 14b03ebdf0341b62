# BestBERT (Andrews and Boneh).
extends: minbert.yaml
stages:
  pretrain_sst: {tasks: [sst], epochs: 2}
  pretrain_qqp: {tasks: [qqp], epochs: 1}
  # The paper's round robin draws one batch per task until STS ends. It is read as one summed-loss step,
  # so that the PCGrad arms differ in PCGrad alone.
  joint: {tasks: [sst, qqp, sts], schedule: combined, epochs: 7}
