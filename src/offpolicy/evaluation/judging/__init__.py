"""Run an evaluation from start to end: set up the pass, make it, and build each policy's result."""
