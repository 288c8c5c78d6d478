"""Code that runs on the Colab machine.

Each module travels there as source text. It may import its siblings, and those modules of the
standard library that a kernel has loaded before any cell runs, since a user's file could stand in
for any other. Arguments and results are JSON.
"""
