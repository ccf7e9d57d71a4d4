"""The direct method: learners whose policy takes the action that a reward model prefers."""
