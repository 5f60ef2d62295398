"""Simulated scenes, and simulated viewers of them."""
