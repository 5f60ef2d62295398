"""The two estimators, and the methods that they share."""
