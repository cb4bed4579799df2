"""The search methods that propose copies, their profiles, and the searcher that runs them."""
