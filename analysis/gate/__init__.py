"""A gate: the answer that its record gives, and the files that report the answer."""
