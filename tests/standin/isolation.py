"""Gives a machine its own view of the disk, so that all machines have the same paths.

The machine's folder becomes `/`, with this computer's own top-level folders mounted into it. So
`/content` and `/vm` are the machine's, and every other path means what it does outside. The Python
environment gets a layer in memory, which takes what is installed and goes with the machine.
A machine sees neither the files that a test has open nor the test's mounts: see `RealKernel.open`
and `RealKernel.small_disk`.
It needs Linux 5.11 and user namespaces, and no privilege.
"""

import ctypes
import os
import sys
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_DETACH = 2
_CAPABILITIES_VERSION = 0x20080522
_NEEDS = (
    "The stand-in's machines need Linux 5.11 or later, with user namespaces allowed: see whether "
    "`unshare --map-root-user --mount true` works. Ubuntu forbids them by the setting "
    "kernel.apparmor_restrict_unprivileged_userns, and Docker by its default seccomp profile."
)


def create(folder):
    """Move this process into a new machine, whose disk is `folder`."""
    user, group = os.getuid(), os.getgid()
    _call("unshare", _NEW_USER | _NEW_MOUNTS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # First of all: no mount may show outside, where the machine's folder gets deleted.
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    _mount(folder, folder, flags=_BIND)
    os.chdir(folder)
    _cover_python(Path(folder, "vm/installed"))
    for outside in Path("/").iterdir():
        inside = Path(outside.name)
        if os.path.lexists(inside):
            continue
        if outside.is_symlink():
            inside.symlink_to(outside.readlink())
        elif outside.is_dir():
            inside.mkdir()
            _mount(outside, inside, flags=_BIND | _RECURSIVE)
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _DETACH)
    os.chdir("/")
    _drop_privileges()


def join(pid, small_disk=None):
    """Move this process into the machine that process `pid` is on, and mount a disk of 1 MiB."""
    with open(f"/proc/{pid}/ns/user") as user, open(f"/proc/{pid}/ns/mnt") as mounts:
        _call("setns", user.fileno(), _NEW_USER)
        _call("setns", mounts.fileno(), _NEW_MOUNTS)
    if small_disk:
        _mount("tmpfs", small_disk, "tmpfs", options="size=1m")
    _drop_privileges()


def explain(error):
    return f"{error}. {_NEEDS}"


def _cover_python(layer):
    layer.mkdir()
    _mount("tmpfs", layer, "tmpfs")
    for name in ("upper", "work"):
        (layer / name).mkdir()
    # Relative paths, since a test's folder may have a comma or a colon in its name.
    relative = layer.relative_to(Path.cwd())
    options = f"lowerdir={sys.prefix},upperdir={relative}/upper,workdir={relative}/work,userxattr"
    _mount("overlay", sys.prefix, "overlay", options=options)


def _drop_privileges():
    """A user namespace gives every privilege inside it, which would void files' permissions."""
    if os.getuid() != 0:
        _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())


def _mount(source, target, kind="", flags=0, options=""):
    words = map(os.fsencode, (source, target, kind))
    _call("mount", *words, ctypes.c_ulong(flags), os.fsencode(options))


def _call(name, *arguments):
    if getattr(_libc, name)(*arguments) != 0:
        raise OSError(f"{name}{arguments} failed: {os.strerror(ctypes.get_errno())}")
