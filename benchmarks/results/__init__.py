"""The results page: the papers' tables and claims, as the store has them."""
