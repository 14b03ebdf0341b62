title: Final models and their ensembles
description: >-
  Each model uses SMART at weight 1 and ends with single-task fine-tuning of its heads. Ensembles take the
  majority vote, with ties to the smallest label, and the mean for STS.
paper: {name: mastering-minbert, table: 5}
profile: auto
seeds: 3
recipe: ../recipes/hybrid_smart.yaml
baseline: 2 hybrid
arms:
  1 sequential:
    published: (1) BERT-base + full seq. + SMART + STFT
    recipe: ../recipes/sequential.yaml
    dropout.head: 0
    smart.weight: 1
    stages: &stft
      stft_sst: {epochs: 1, dropout: {head: 0}}
      stft_qqp: {epochs: 1, dropout: {head: 0}}
      stft_sts: {epochs: 1, dropout: {head: 0}}
  2 hybrid:
    published: (2) BERT-base + hybrid + SMART + STFT
    stages: *stft
  3 NLI:
    published: (3) BERT-NLI + hybrid + SMART + STFT
    stages: *stft
    stages.nli.epochs: 1
  4 Amazon + SICK:
    published: (4) BERT-base + hybrid + Amazon + SICK + SMART + STFT
    stages: *stft
    tasks.sst.extra: [amazon]
    tasks.sts.extra: [sick]
  1+2+3: {published: "(1,2,3) ensemble", ensemble: [1 sequential, 2 hybrid, 3 NLI]}
  1+2+4: {published: "(1,2,4) ensemble", ensemble: [1 sequential, 2 hybrid, 4 Amazon + SICK]}
  1+2+3+4: {published: "(1,2,3,4) ensemble", ensemble: [1 sequential, 2 hybrid, 3 NLI, 4 Amazon + SICK]}
