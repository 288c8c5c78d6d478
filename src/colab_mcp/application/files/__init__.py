"""Moving files between the workspace and the Colab machine, and the linked project."""
