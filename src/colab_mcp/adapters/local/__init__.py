"""This computer: its browser, its files, and the libraries that read them."""
