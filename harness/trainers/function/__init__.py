"""The trainer that calls a user's own Python function."""
