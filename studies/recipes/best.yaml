# Our own recipe, which aims to beat the papers' 0.796 with BERT-base. Only a shortened form of it has been
# run at that scale: see docs/results.md.
#
# From the papers: cross-encoding, one whole pass over QQP before the tasks are balanced, and SMART once
# they are. From elsewhere: annealed sampling (Stickland and Murray 2019), warm-up and decay, layer-wise
# decay, clipping and mean pooling.
extends: minbert.yaml
batch_size: 32
pooling: mean
optimizer: {lr: 3e-5, weight_decay: 0.01, layer_decay: 0.9, clip: 1, warmup: 0.06, decay: linear}
stages:
  pretrain_qqp: {tasks: [qqp], epochs: 1}
  annealed:
    schedule: annealed
    steps: 2400
    epochs: 6
    dropout: {head: 0}
    smart: {weight: 1}
