"""Users' functions: their names and variables, their source, and what they do."""
