"""How each operation of a query is carried out.

An operation takes the planner, its inputs' physical plans and its arguments, and returns its own plan.
"""
