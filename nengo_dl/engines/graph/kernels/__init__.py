"""
The plan in ``keras.ops``.

``step`` lowers a plan to a list of stages, with one kernel per kind of group. ``loop``
repeats them, and ``reverse`` differentiates that. Every buffer is (batch, size).
"""
