# recipes/best.yaml, cut to fit two hours on two cores that multiply at about 100 GFLOP/s.
#
# On the small encoder (shortening.yaml), SMART and the QQP stage did not repay their cost, so both go. What is
# left is one epoch, which pays for one evaluation and picks nothing on dev. Two layers can say nothing about
# freezing or the rate, so these come from the literature: freezing the lowest third saves over a fifth of a
# step and costs little (Lee, Tang and Lin 2019), and the trained layers' mean rate is 5e-5, the highest of
# those that Devlin et al. (2019) recommend.
title: The best recipe on BERT-base, shortened
description: >-
  It has no SMART, no QQP stage and no annealing: one round-robin epoch makes two passes over SST and STS, and
  one over a part of QQP. The embeddings and the four lowest layers are frozen, and the rate is raised to 8e-5.
seeds: 1
recipe:
  extends: ../../studies/recipes/best.yaml
  optimizer: {lr: 8e-5}
  freeze_layers: 4
  select: last
  train_sample: 0
  tasks:
    sst: {limit: {test: 8}}
    qqp: {limit: {train: 22000, dev: 5000, test: 8}}
    sts: {limit: {test: 8}}
  stages:
    pretrain_qqp: {epochs: 0}
    annealed: {epochs: 0}
    joint: {schedule: round_robin, passes: {sst: 2, qqp: 1, sts: 2}, dropout: {head: 0}}
arms:
  shortened: {}
