"""Study files: YAML in, validated and frozen settings out."""
