"""The optimizer's rules, one to a file, and the pipeline that applies them. None changes an answer."""
