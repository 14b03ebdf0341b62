"""The store: the ledger of finished work, checkpoints, and their mirror in MLflow, which only it imports."""
