title: Architectures and optimizers
description: The paper gives no schedule for this table. These arms take 755 combined steps per epoch.
paper: {name: mastering-minbert, table: 1}
profile: auto
seeds: 3
recipe:
  extends: ../recipes/balancing.yaml
  stages.steps.epochs: 10
baseline: cross + AdamW
arms:
  cosine + AdamW:
    published: Baseline bi-encoder + AdamW
    note: For QQP, a learned scale and bias turn the cosine into a logit.
    tasks.qqp.encoding: cosine
    tasks.sts.encoding: cosine
  cross + AdamW: {published: Cross-encoder + AdamW}
  cross + SGD: {published: Cross-encoder + SGD, optimizer.name: sgd}
  cross + RAdam: {published: Cross-encoder + RAdam, optimizer.name: radam}
  cross + NAdam: {published: Cross-encoder + NAdam, optimizer.name: nadam}
