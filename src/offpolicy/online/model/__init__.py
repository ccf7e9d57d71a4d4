"""The loop's reward model, which learns from each decision once and explores by its own uncertainty."""
