"""The packaged studies, recipes, profiles and published numbers."""
