"""The figures of a report. Every module but `picture` imports matplotlib, which is slow to load."""
