title: A control for the cosine arm
profile: auto
seeds: 1
recipe:
  extends: ../../studies/recipes/balancing.yaml
  stages.steps.epochs: 10
  tasks.qqp.encoding: cosine
  tasks.sts.encoding: cosine
arms:
  cosine: {}
  no dropout: {dropout: {encoder: 0, head: 0}}
