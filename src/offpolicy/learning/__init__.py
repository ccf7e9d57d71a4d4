"""Learn a policy: the procedure, model selection, and the learners among which it chooses."""
