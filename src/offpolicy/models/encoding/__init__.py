"""Turn the features of contexts and actions into matrices."""
