"""Tables: one model of a table, a module for the content of each table, and a writer for each format."""
