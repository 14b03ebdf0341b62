# The hybrid schedule with SMART at weight 1, which the paper's Tables 4 and 5 build on.
extends: hybrid.yaml
stages:
  steps: {dropout: {head: 0}, smart: {weight: 1}}
