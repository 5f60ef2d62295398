"""The closed-form test of whether the signals follow the target."""
