"""Runs on Windows: starts the server as clients do, in a job object that ends all it holds.

Usage: in_job.py open|closed FLAG...  Only an open job lets a process leave it.
"""

import subprocess
import sys

import win32job

kind, *flags = sys.argv[1:]
job = win32job.CreateJobObject(None, "")
limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | (
    win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK if kind == "open" else 0
)
win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
command = [sys.executable, "-m", "colab_mcp", *flags]
server = subprocess.Popen(command, stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)
win32job.AssignProcessToJobObject(job, int(server._handle))
server.wait()
job.Close()
