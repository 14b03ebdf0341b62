"""Apply trained arms to new texts."""
