"""Any input, read once into Windows; who saw what; splits."""
