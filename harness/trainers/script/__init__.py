"""The trainer that runs a user's script as a command."""
