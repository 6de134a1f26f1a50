"""Number formats, rounding, random streams and function approximations."""
