# What both papers share. The first paper's learning rate, printed as "1^-5", is read as 1e-5.
encoder: google-bert/bert-base-uncased
batch_size: 8
dropout: {encoder: 0.1, head: 0.1}
optimizer: {name: adamw, lr: 1e-5, eps: 1e-6, weight_decay: 0}
select: best
tasks:
  sst: {dataset: sst}
  qqp: {dataset: qqp, encoding: cross}
  sts: {dataset: sts, encoding: cross}
