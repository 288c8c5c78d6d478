"""What `colab-mcp` does: serve a client, be the background process, or act for the user."""
