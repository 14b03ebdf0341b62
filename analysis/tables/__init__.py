"""Tables: one model of them, what goes in each, and a writer for each format."""
