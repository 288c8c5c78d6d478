"""Code that runs on the Colab machine.

Each module travels there as source text, so it imports only the standard library, and never a
sibling. Arguments and results are JSON.
"""
