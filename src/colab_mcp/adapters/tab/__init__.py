"""The way to the Colab tab: the listener, its sockets, and the page's tools."""
