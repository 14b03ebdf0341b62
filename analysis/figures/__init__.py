"""Figures. Only `picture` may be imported without paying for matplotlib."""
