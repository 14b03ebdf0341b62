title: Extra training data
description: The arms with no fine-tuning keep their randomly initialised heads.
paper: {name: mastering-minbert, table: 4}
profile: auto
seeds: 3
recipe: ../recipes/hybrid_smart.yaml
baseline: BERT
arms:
  BERT, no fine-tuning:
    published: BERT-base (no fine-tuning)
    stages: {full: {epochs: 0}, steps: {epochs: 0}}
  BERT-NLI, no fine-tuning:
    published: BERT-NLI (no fine-tuning)
    stages: {nli: {epochs: 1}, full: {epochs: 0}, steps: {epochs: 0}}
  BERT: {published: BERT-base}
  BERT-NLI: {published: BERT-NLI, stages.nli.epochs: 1}
  BERT + Yelp: {published: BERT-base + SST (Yelp), tasks.sst.extra: [yelp]}
  BERT + Amazon: {published: BERT-base + SST (Amazon), tasks.sst.extra: [amazon]}
  BERT + SICK: {published: BERT-base + STS (SICK), tasks.sts.extra: [sick]}
