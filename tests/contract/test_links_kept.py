"""For how long the store keeps links."""

import time

from colab_mcp.adapters.local.store import SqliteStore
from colab_mcp.domain.project import Link, Result


async def test_a_folders_latest_link_outlasts_any_pause_and_any_number_of_others(
    tmp_path, state_home, monkeypatch
):
    store, results = SqliteStore(tmp_path), {"last.pt": Result("digest", 1, 1, "last.pt")}
    await store.save(Link("/old", "/content/old", machine="first"))
    await store.save(Link("/old", "/content/old", machine="second", results=results))
    for number in range(20):
        await store.save(Link("/new", "/content/new", machine=str(number)))
    next_year = time.time() + 365 * 24 * 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: next_year)
        links, _ = await store.links()
    assert [(link.machine, link.is_ended) for link in links] == [("19", True), ("second", True)]
    assert links[1].results == results
