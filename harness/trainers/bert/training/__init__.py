"""The code that a worker runs to train a BERT trial. It imports torch."""
