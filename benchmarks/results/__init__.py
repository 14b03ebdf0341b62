"""Build the results page, docs/results.md, from recorded results."""
