"""A framework ignores a hook that it does not know, which would leave an agent unguarded."""

from importlib.metadata import PackageNotFoundError, version


def require_hooks(package: str, oldest: str, hooks: dict[type, str]) -> None:
    """Adapters call this as they are imported. `hooks` names what each class must have."""
    missing = [
        f"{owner.__name__}.{name}"
        for owner, names in hooks.items()
        for name in names.split()
        if not hasattr(owner, name)
    ]
    if missing:
        try:
            installed = f"{package} {version(package)}"
        except PackageNotFoundError:
            installed = f"this {package}"
        raise ImportError(
            f"Shakeout cannot guard {installed}, which has no {', '.join(missing)}; "
            f"the guard is made for {package} {oldest}"
        )
