"""Reading the forms in which users bring a table."""
