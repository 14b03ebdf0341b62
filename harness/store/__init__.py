"""The store: its folder, and the MLflow runs in it. No other package imports MLflow."""
