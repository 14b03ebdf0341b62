"""Read what other tools write. Each format has one module, which a script's trial and `analysis.runs` share.

To add a kind of result file, see `result_format.py`.
"""
