title: BestBERT against its baseline
description: The paper gives its BestBERT rows on the hidden test split, and its baseline on dev.
paper: {name: unbertlievable, table: 1}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  baseline:
    published: "Baseline: minBERT"
    note: Bi-encoding, ten joint epochs and no pre-training.
    tasks.qqp.encoding: bi
    tasks.sts.encoding: bi
    stages.pretrain_sst.epochs: 0
    stages.pretrain_qqp.epochs: 0
    stages.joint.epochs: 10
  BestBERT: {published: BestBERT}
  BestBERT + PCGrad: {published: BestBERT + gradient surgery, versus: BestBERT, stages.joint.pcgrad: true}
