"""File readers, the catalog of data sets, their synthetic twins and the tokenised cache."""
