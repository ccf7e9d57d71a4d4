"""How uncertain an estimate is, given the design of its log."""
