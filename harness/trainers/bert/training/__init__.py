"""The code that a worker runs to train a BERT trial. These modules import torch."""
