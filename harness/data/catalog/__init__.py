"""The catalog: the public data sets that a task can name."""
