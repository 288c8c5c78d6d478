"""The Colab machine: its kernel, jobs and files."""
