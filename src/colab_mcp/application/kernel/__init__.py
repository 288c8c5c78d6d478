"""The one door to the Colab machine's kernel."""
