"""Turn the sums of a policy into the result of its evaluation."""
