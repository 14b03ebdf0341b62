"""How often tuned arms get a wrong verdict: on synthetic surfaces, and on a real search that is replayed."""
