"""The driver: it plans trials, hands them to workers, asks and tells Optuna, and logs."""
