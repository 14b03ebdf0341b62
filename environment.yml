# From the checkout: conda env create -f environment.yml
name: ablation-harness
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # conda-forge lags on MLflow and Optuna.
  - pip:
      - --constraint constraints.txt
      - .
