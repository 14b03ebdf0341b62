"""Where results come from. Each source is read into a `harness.records.StudyRecord`."""
