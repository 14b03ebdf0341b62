"""Trainers: the ways in which a trial can be trained. `base.py` has their interface."""
