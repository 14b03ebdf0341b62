title: The claims of P2
description: >-
  The models are those of the paper's Table 5 without single-task fine-tuning. Its sequential model is left out,
  since it takes four times as many steps as any other.
profile: claims
seeds: 5
max_seeds: 20
margin: 0.01
recipe: ../recipes/hybrid_smart.yaml
baseline: hybrid
arms:
  hybrid: {recipe: ../recipes/hybrid.yaml}
  SMART:
    note: As in the paper, it also switches head dropout off.
  SMART + NLI: {versus: SMART, stages.nli.epochs: 1}
  SMART + Amazon + SICK: {versus: SMART, tasks.sst.extra: [amazon], tasks.sts.extra: [sick]}
  ensemble: {ensemble: [SMART, SMART + NLI, SMART + Amazon + SICK]}
