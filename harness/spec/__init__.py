"""Read study files, and turn their YAML into validated, frozen settings."""
