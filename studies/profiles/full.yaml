about: the study as written
