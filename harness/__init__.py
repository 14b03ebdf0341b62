"""From one YAML file to an ablation table."""
