"""The files that users keep: one schema, one serialiser, and the migrations."""
