"""The results page, and the recorded results that it is built from."""
