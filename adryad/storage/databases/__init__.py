"""SQL databases, through SQLAlchemy. Only `address` and `snapshots` may be imported before one is used."""
