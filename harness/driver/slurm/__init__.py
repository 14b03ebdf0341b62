"""Run trials, and the driver itself, as Slurm jobs."""
