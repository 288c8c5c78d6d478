"""`JobRecords`: the fake and the files alike, and then what only the files do."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.domain.job_record import JobRecord
from tests.fakes import FakeJobRecords

MARKER = r"\n\[\.\.\. (\d+) bytes cut\]\n"
OPENING = """import sys
from pathlib import Path
from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.domain.job_record import JobRecord
records = JobFiles(Path(sys.argv[1]))
"""


def job(number, **fields):
    return JobRecord(f"job-{number}", "python train.py", float(number), **fields)


def python(workspace, code, *arguments):
    return subprocess.Popen([sys.executable, "-c", OPENING + code, workspace, *arguments])


@pytest.fixture
def files(workspace):
    return JobFiles(workspace, kept=5, part_bytes=100, last_parts=7)


@pytest.fixture(params=["fake", "files"])
def records(request, files):
    return FakeJobRecords() if request.param == "fake" else files


@pytest.fixture
def folder_of(state_home, workspace):
    """By the documented layout."""

    def find(run_id):
        names = [hashlib.sha256(str(x).encode()).hexdigest()[:16] for x in (workspace, run_id)]
        return state_home.joinpath("colab-mcp/jobs-v1", *names)

    return find


def test_records_come_back_whole_and_the_newest_first(records):
    ended = replace(
        job(2, ended=9.5, status="error", cause="shell", exit_code=3, note="é\n", restarts=1),
        command="cat 'half \udc80'",
        request={"secrets": ["HF_TOKEN"], "timeoutSeconds": None},
    )
    assert all(records.save(record) for record in (job(2), job(3), job(1), ended))
    assert records.recent() == [job(3), ended, job(1)]
    assert records.get("job-2") == ended


def test_a_job_that_is_removed_takes_its_log_along(records):
    assert all((records.save(job(1)), records.save(job(2)), records.append_log("job-1", "text")))
    records.remove("job-1")
    records.remove("job-9")
    assert (records.recent(), records.log("job-1")) == ([job(2)], "")


@pytest.mark.parametrize("run_id", ["job-9", "", "..", "../x", "a\0b", "x" * 1000])
def test_an_unknown_job_has_no_record_and_an_empty_log(records, run_id):
    records.save(job(1))
    assert (records.get(run_id), records.log(run_id)) == (None, "")


def test_a_log_can_be_followed(records):
    position = 0
    for text in ("", "step 1\r", "", "é😀\r\n" * 30, "end"):
        assert records.append_log("job-1", text)
        new, position = records.log_from("job-1", position)
        assert new == text
    assert records.log("job-1") == "step 1\r" + "é😀\r\n" * 30 + "end"


def test_a_log_keeps_its_start_and_its_end_and_counts_what_is_between(files, folder_of):
    ids = (f"job-{number}" for number in range(10**6))

    @given(st.lists(st.tuples(st.text("aé😀\n", max_size=9), st.integers(1, 60)), max_size=8))
    def check(appends):
        run_id, texts = next(ids), [text * times for text, times in appends]
        for text in texts:
            files.append_log(run_id, text)
        whole = "".join(texts).encode()
        start, *rest = re.split(MARKER, files.log(run_id))
        cut, end = rest or (0, "")
        assert whole.startswith(start.encode())
        assert whole[len(start.encode()) + int(cut) :] == end.encode()
        assert not cut or (len(start.encode()) >= 100 and len(end.encode()) >= 600)
        assert sum(part.stat().st_size for part in folder_of(run_id).glob("*")) <= 900

    check()


def test_a_follower_that_fell_behind_is_told_what_it_missed(files):
    files.append_log("job-1", "a" * 150)
    _, position = files.log_from("job-1", 0)
    files.append_log("job-1", "b" * 5000)
    text, position = files.log_from("job-1", position)
    before, cut, after = re.split(MARKER, text)
    assert (before, int(cut) + len(after), set(after), position) == ("", 5000, {"b"}, 5150)


def test_a_character_that_is_half_written_waits_for_the_next_read(files, folder_of):
    files.append_log("job-1", "a")
    part = folder_of("job-1") / "log.0"
    part.write_bytes("aé".encode()[:-1])
    assert files.log_from("job-1", 0) == ("a", 1)
    part.write_bytes("aé".encode())
    assert files.log_from("job-1", 1) == ("é", 3)


def test_only_this_user_and_workspace_see_them_even_with_no_umask(files, state_home, tmp_path):
    umask = os.umask(0)
    try:
        files.save(job(1))
        files.append_log("job-1", "x" * 150)
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o777 for path in state_home.rglob("*")} == {0o600, 0o700}
    assert JobFiles(tmp_path / "another").recent() == []


@pytest.mark.parametrize(
    "damage",
    [b"", b"\xff", b"[]", b"[" * 10**5, b'{"run_id":"a","command":"b","started":"soon"}'],
    ids=["empty", "not text", "a list", "deep", "a wrong type"],
)
def test_a_damaged_record_hides_no_other_and_not_its_log(files, folder_of, damage):
    for number in (1, 2):
        files.save(job(number))
    files.append_log("job-2", "kept")
    (folder_of("job-2") / "record.json").write_bytes(damage)
    (folder_of("job-2").parent / ".DS_Store").touch()
    assert (files.recent(), files.get("job-2"), files.log("job-2")) == ([job(1)], None, "kept")


def test_a_field_that_a_later_version_adds_is_harmless(files, folder_of):
    files.save(job(1))
    file = folder_of("job-1") / "record.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"more": 1}))
    assert files.recent() == [job(1)]


def test_the_oldest_go_but_not_one_that_may_be_running(files, folder_of):
    def save(record, hours_ago):
        files.save(record)
        moment = time.time() - hours_ago * 3600
        for path in (folder_of(record.run_id), folder_of(record.run_id) / "record.json"):
            os.utime(path, (moment, moment))

    save(job(0), 100)
    save(job(1), 20)
    for number in range(2, 12):
        save(job(number, ended=99.0), 12 - number)
    assert [record.started for record in files.recent()] == [11, 10, 9, 8, 7, 1]
    assert not folder_of("job-0").exists()


def test_a_record_past_its_bound_leaves_the_one_before(files):
    files.save(job(1))
    assert not files.save(job(1, note="x" * 2**20))
    assert files.recent() == [job(1)]


def test_a_state_folder_that_cannot_be_made_fails_nothing(files, state_home, caplog):
    state_home.write_text("a file")
    assert not any([files.save(job(1)), files.append_log("job-1", "x"), files.save(job(1))])
    assert (files.recent(), files.get("job-1"), files.log("job-1")) == ([], None, "")
    assert caplog.text.count("can't be written") == 1


def test_a_full_disk_loses_nothing_stored_and_a_retry_doubles_nothing(workspace, folder_of):
    code = """
import resource
records.save(JobRecord("job-1", "python train.py", 1.0))
records.append_log("job-1", "start ")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
assert not records.save(JobRecord("job-1", "other", 1.0))
assert not records.append_log("job-1", "no room for this")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
assert records.append_log("job-1", "no room for this")
"""
    assert python(workspace, code).wait() == 0
    records = JobFiles(workspace)
    assert (records.recent(), records.log("job-1")) == ([job(1)], "start no room for this")
    assert sorted(os.listdir(folder_of("job-1"))) == ["log.0", "record.json"]


def test_processes_write_at_once_and_import_no_fastmcp(workspace):
    code = """
for step in range(200):
    for run_id in (sys.argv[2], "shared"):
        assert records.save(JobRecord(run_id, "train", 1.0, log_offset=step))
        assert records.append_log(run_id, f"{sys.argv[2]} {step}\\n")
        assert records.get(run_id)
assert not {"fastmcp", "mcp"} & set(sys.modules)
"""
    assert [each.wait() for each in [python(workspace, code, name) for name in "abc"]] == [0] * 3
    records = JobFiles(workspace)
    assert [record.log_offset for record in records.recent()] == [199] * 4
    for name in "abc":
        lines = [f"{name} {step}" for step in range(200)]
        assert records.log(name).splitlines() == lines
        assert [line for line in records.log("shared").splitlines() if line[0] == name] == lines
