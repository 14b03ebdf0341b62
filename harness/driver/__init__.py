"""The driver: it plans a study's trials, schedules them on workers, and records what they give."""
