"""SQL databases, through SQLAlchemy. Only `address` may be imported before one is used."""
