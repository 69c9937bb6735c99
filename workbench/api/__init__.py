"""What notebooks, pages and commands call: each function joins input, logic and the store."""
