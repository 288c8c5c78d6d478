"""A seeded simulation of users and faults, on the real command and its public tools: `just soak`.

A seed fixes a `Plan`: a combination of the stand-in's switches, and steps that each pair an action
with perhaps a fault. How they interleave is still up to the scheduler. To extend it, add a function
to `actions.py`, `faults.py` or `oracles.py`, a row to `work.py`, or a switch to `plan.py`.
"""
