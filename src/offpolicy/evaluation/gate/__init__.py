"""From contrasts to a decision."""
