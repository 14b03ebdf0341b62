title: Adding CFIMDB reviews
description: CFIMDB's train and dev files both serve as training data.
paper: {name: unbertlievable, table: 4}
profile: auto
seeds: 3
recipe: ../recipes/bestbert.yaml
arms:
  SST only: {published: Just SST (BestBERT)}
  merged:
    published: SST and CFIMDB merged
    note: The reviews join SST as its classes 0 and 4.
    tasks.sst.extra: [cfimdb]
  own head:
    published: Separate CFIMDB head
    note: The head trains in the joint stage and does not count toward the score.
    tasks.cfimdb: {dataset: cfimdb_all, weight: 0}
    stages.joint.tasks: [sst, qqp, sts, cfimdb]
    # CFIMDB is smaller than STS and would otherwise end each epoch early.
    stages.joint.steps: 755
