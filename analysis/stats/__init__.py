"""Statistics: numbers in, numbers out. Nothing here knows of studies, files or tables."""
