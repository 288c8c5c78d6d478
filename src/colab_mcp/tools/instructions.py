"""What a client tells its model about this server."""

INSTRUCTIONS = """\
Works in the Google Colab notebook open in the user's browser, and runs a local project on its GPU.
1. Call open_colab_browser_connection once, with gpu if one is needed; the user clicks Connect. If it returns false, pass its advice on. For a second notebook give it a name in notebook, and pass that to the other tools.
2. For a local project call sync_project once, with pull for its results (such as checkpoints/) and setup for its installs. Then edit locally and just run: each cell or job first gets your changes.
3. Train with start_job. It needs no wait: results come home while the tab is open and this computer awake. If the command resumes from its checkpoint, give restarts; to stop the bill at its end, releaseWhenDone. Later, get_status lists the jobs and wait_for_run gives one's log. Keys go in secrets, never in code.
4. run_code adds a cell and runs it, and returns plots as images. To fix a cell: edit_cell, then run_code_cell. get_cells has outline, search and errorsOnly; get_variables shows what exists.
5. Status running: call wait_for_run, never run it again. ok is proven; for any other, read cause and note.
6. stop_run ends a job. Only the user can interrupt a cell, so give timeoutSeconds to one that may not end.
7. Cut output is marked in place; read_cell returns it. Move other files with upload_files and download_files, never as text in a cell.
8. Running anything may start a billed machine. Its files, and notebooks outside Drive, aren't saved: download or export_notebook what matters, and offer release_runtime when done.
"""  # noqa: E501 - a line per step
