title: A search around BestBERT
profile: auto
seeds: 3  # fresh seeds on which the top points are run again
recipe: ../recipes/bestbert.yaml
search:
  trials: 40
  space:
    # A grid, not a range: points share their pre-training only when their rates are equal.
    optimizer.lr: [5e-6, 1e-5, 2e-5, 4e-5]
    batch_size: [8, 16, 32]
    stages.pretrain_sst.epochs: {low: 0, high: 3}
    stages.pretrain_qqp.epochs: {low: 0, high: 2}
    stages.joint.smart.weight: [0, 0.02, 1, 10]
    stages.joint.pcgrad: [false, true]
