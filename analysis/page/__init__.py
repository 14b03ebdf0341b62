"""The web pages of reports, and their templates."""
