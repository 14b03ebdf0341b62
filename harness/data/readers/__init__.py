"""File readers: a file of any supported type in, a sheet of named text columns out."""
