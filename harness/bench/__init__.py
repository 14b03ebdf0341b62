"""The speed benchmark: our step against a plain PyTorch loop and the best library for the job."""
