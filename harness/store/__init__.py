"""The store: the ledger of finished work, checkpoints, and their mirror in MLflow."""
