"""What a client tells its model about this server."""

INSTRUCTIONS = """\
Works in the Google Colab notebook open in the user's browser, and runs a local project on its GPU.
1. Call open_colab_browser_connection once; the user clicks Connect. If it returns false, pass its advice on. For a second notebook give it a name in notebook, and pass that to the other tools.
2. For a local project call sync_project once, with pull for its results (such as checkpoints/). Then edit locally and just run: each cell or job first gets your changes, and results come home. After a lost machine, repeat the same start_job.
3. run_code adds a cell and runs it, and returns plots as images. To fix a cell: edit_cell, then run_code_cell. get_cells has outline, search and errorsOnly; get_variables shows what exists.
4. Status running: call wait_for_run, never run it again. ok is proven; for any other, read cause and note.
5. Only the user can interrupt a cell, so give timeoutSeconds to one that may not end. Use start_job for long commands: stop_run ends those. Keys go in its secrets, never in code.
6. Cut output is marked in place; read_cell returns it.
7. Move other files with upload_files and download_files, never as text in a cell.
8. Running anything may start a billed machine. Its files, and notebooks outside Drive, aren't saved: download or export_notebook what matters, and offer release_runtime when done.
"""  # noqa: E501 - a line per step
