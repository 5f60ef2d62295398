"""The scikit-learn estimator around the network."""
