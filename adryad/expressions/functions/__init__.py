"""The functions and operators of expressions, by subject. `definition.py` says how to add one."""
