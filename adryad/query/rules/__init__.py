"""The optimizer's rules, one to a file. None changes an answer.

Most rewrite the plan as it was written; `query/optimizer.py` applies those. `keep_layout` and `join_method`
need facts about the data, so operations ask them while they plan, and `loop_invariants` serves `iterate`.
A sub-query that several read needs no rule: it is one node, which rules do not look through.
"""
