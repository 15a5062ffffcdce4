"""Where experiments and their hosts live. The pytest plugin asks, so this imports nothing."""

from pathlib import Path

HOST_FILE = "chaos_host.py"


def project_root(folder: Path) -> Path | None:
    for each in (folder, *folder.parents):
        if (each / ".git").exists() or (each / "pyproject.toml").exists():
            return each
    return None


def nearest_host_file(folder: Path) -> Path | None:
    """Looks upwards, but not past the project's root, nor into a folder that anyone may write."""
    root = project_root(folder)
    for each in (folder, *folder.parents):
        if each != folder and root is None and each.stat().st_mode & 0o002:
            break
        if (each / HOST_FILE).is_file():
            return each / HOST_FILE
        if each == root:
            break
    return None
