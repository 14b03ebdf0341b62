"""This folder goes on a trial's PYTHONPATH, so it must hold no other module than `sitecustomize`."""
