title: The claims of P1
description: Each arm changes one thing in BestBERT.
profile: claims
seeds: 5
max_seeds: 20
margin: 0.01
recipe: ../recipes/bestbert.yaml
arms:
  BestBERT: {}
  bi-encoding: {tasks.qqp.encoding: bi, tasks.sts.encoding: bi}
  no pre-training:
    note: It also trains for three epochs fewer.
    stages.pretrain_sst.epochs: 0
    stages.pretrain_qqp.epochs: 0
  PCGrad: {stages.joint.pcgrad: true}
  SMART: {smart.weight: 0.02}
