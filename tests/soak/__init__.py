"""Bounded, seeded soaks of the real process on loopback: `just soak`.

A seed fixes what is tried. How the calls interleave is still up to the scheduler.
"""
