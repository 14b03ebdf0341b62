title: Multi-task schedules
description: Numbers in brackets are passes per epoch over SST, QQP and STS.
paper: {name: mastering-minbert, table: 2}
profile: auto
seeds: 3
columns: [minutes_per_epoch]
recipe: ../recipes/sequential.yaml
baseline: sequential (6,1,3)
arms:
  sequential (10,1,5):
    published: Full sequential (10,1,5)
    stages.full.passes: {sst: 10, sts: 5}
  sequential (6,1,3):
    published: Full sequential (6,1,3)
  round robin (10,1,5):
    published: Full round robin (10,1,5)
    versus: sequential (10,1,5)
    stages.full: {schedule: round_robin, passes: {sst: 10, sts: 5}}
  round robin (6,1,3):
    published: Full round robin (6,1,3)
    stages.full.schedule: round_robin
  3000 steps, combined:
    published: Step-based (3000 steps, combined)
    recipe: ../recipes/balancing.yaml
    stages.steps: {epochs: 10, steps: 3000}
  3000 steps, alternating:
    published: Step-based (3000 steps, round-robin)
    versus: 3000 steps, combined
    recipe: ../recipes/balancing.yaml
    stages.steps: {epochs: 10, steps: 3000, schedule: alternating}
  hybrid, 755 steps:
    published: Hybrid (755 steps, combined)
    recipe: ../recipes/hybrid.yaml
  hybrid, 1069 steps:
    published: Hybrid (1069 steps, combined)
    versus: hybrid, 755 steps
    recipe: ../recipes/hybrid.yaml
    stages.steps.steps: 1069
