"""What the two trainers of a user's own code share: a clean process, the files that it used, and its results."""
