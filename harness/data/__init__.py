"""Load a task's examples from the user's files, the catalog of data sets or their synthetic twins."""
