"""A local folder that is linked to one on the Colab machine."""
