"""The Colab machine: its kernel, the temporary cell, and jobs."""
