"""The factor of the model that is solved in closed form, in NumPy."""
