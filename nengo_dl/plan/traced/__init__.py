"""
Users' own code, as part of the plan.

``code`` traces an operator, with ``framework`` standing in for Nengo, and ``selection``
says which traces can be trusted. ``reading`` adds one to the flow, by ``lowering``,
after ``slopes``, ``sums``, ``outer`` and ``lanes`` have rewritten it. What depends on
time alone is computed ``ahead``.
"""
