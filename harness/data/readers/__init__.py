"""File readers, which turn a file of any supported type into a sheet of named text columns."""
