"""The compiled training step, and its twin in plain NumPy."""
