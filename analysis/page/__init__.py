"""The web pages of reports, and the templates for the pages."""
