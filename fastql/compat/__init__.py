"""Stand-ins for other libraries: `from fastql.compat import mdptoolbox`."""
