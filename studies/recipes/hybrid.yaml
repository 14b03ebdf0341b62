# One sequential epoch, then step-based epochs: ten in all. SMART and its change of head dropout apply
# after the first epoch, which the paper did not run again.
extends: balancing.yaml
stages:
  full: {epochs: 1}
  steps: {epochs: 9}
