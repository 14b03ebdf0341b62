title: Dropout against SMART
description: >-
  The paper's SMART arms also switch head dropout off, so they change two things; the arms with neither are
  ours. Its sequential baseline repeats the numbers of the (10,1,5) run, although its text says (6,1,3).
paper: {name: mastering-minbert, table: 3}
profile: auto
seeds: 3
columns: [train]
recipe: ../recipes/hybrid.yaml
baseline: hybrid
arms:
  sequential: &sequential
    published: Full seq. + 0.1 dropout
    recipe: ../recipes/sequential.yaml
  sequential, no head dropout:
    note: Ours. It separates SMART from the loss of head dropout.
    recipe: ../recipes/sequential.yaml
    versus: sequential
    dropout.head: 0
  sequential + SMART 1: &sequential_smart
    <<: *sequential
    published: Full seq. + SMART lambda=1
    versus: sequential
    dropout.head: 0
    smart.weight: 1
  sequential + SMART 10: {<<: *sequential_smart, published: Full seq. + SMART lambda=10, smart.weight: 10}
  hybrid: {published: Hybrid + 0.1 dropout}
  hybrid, no head dropout:
    note: Ours. It separates SMART from the loss of head dropout.
    stages.steps.dropout.head: 0
  hybrid + SMART 1:
    published: Hybrid + SMART lambda=1
    stages.steps: {dropout: {head: 0}, smart: {weight: 1}}
  hybrid + SMART 10:
    published: Hybrid + SMART lambda=10
    stages.steps: {dropout: {head: 0}, smart: {weight: 10}}
