"""Join decisions with the events that followed them, into a log."""
