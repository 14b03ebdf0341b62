"""Training: a job in, files in the store and an outcome out. It knows neither MLflow nor Optuna."""
