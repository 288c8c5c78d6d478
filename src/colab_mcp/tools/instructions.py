"""What a client tells its model about this server."""

INSTRUCTIONS = """\
Works in the Google Colab notebook open in the user's browser.
1. Call open_colab_browser_connection once; the user clicks Connect. If it returns false, pass its advice on.
2. run_code adds a cell and runs it, and returns plots as images. To fix a cell: edit_cell, then run_code_cell. get_cells with outline=true maps a notebook.
3. Status running: call wait_for_run, never run it again. For unconfirmed or lost, follow the note.
4. You can't interrupt a cell. Use start_job for long or risky commands: stop_run ends those.
5. Cut output is marked in place; read_cell returns it.
6. Move files with upload_files and download_files, never as text in a cell.
7. Running anything may start a billed machine. Its files, and the scratch notebook, aren't saved: download_files and export_notebook what matters, and offer release_runtime when done.
"""  # noqa: E501 - a line per step
