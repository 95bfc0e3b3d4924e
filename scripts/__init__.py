"""The commands behind ./dev. They use only the standard library."""
