"""What the function and script trainers share: running a user's code, tracing its inputs, and scoring its results."""
