"""The gate: the requirements that a policy must meet to ship, and the decision that follows from them."""
