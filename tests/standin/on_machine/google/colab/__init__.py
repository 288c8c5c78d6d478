"""Fakes of the few parts of `google.colab` that the bridge calls."""

from google.colab import drive, runtime

__all__ = ["drive", "runtime"]
