title: Single-task pre-training, and PCGrad
description: Each arm is named for its epochs of SST and QQP before the seven joint epochs.
paper: {name: unbertlievable, table: 3}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  2 SST, 1 QQP:
    published: 2 SST, 1 QQP, 7 RR (BestBERT)
  3 SST, 2 QQP:
    published: 3 SST, 2 QQP, 7 RR
    stages.pretrain_sst.epochs: 3
    stages.pretrain_qqp.epochs: 2
  2 SST, 1 QQP + PCGrad:
    published: 2 SST, 1 QQP, 7 RR + gradient surgery
    stages.joint.pcgrad: true
  3 SST, 1 QQP + PCGrad:
    published: 3 SST, 1 QQP, 7 RR + gradient surgery
    versus: 2 SST, 1 QQP + PCGrad
    stages.pretrain_sst.epochs: 3
    stages.joint.pcgrad: true
  1 SST, 1 QQP + PCGrad:
    published: 1 SST, 1 QQP, 7 RR + gradient surgery
    versus: 2 SST, 1 QQP + PCGrad
    stages.pretrain_sst.epochs: 1
    stages.joint.pcgrad: true
  no pre-training:
    note: Ours. Without it, the claim that pre-training helps cannot be tested.
    stages.pretrain_sst.epochs: 0
    stages.pretrain_qqp.epochs: 0
