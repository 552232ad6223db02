"""The model as a whole, and on disk: its format, versions and commits."""
