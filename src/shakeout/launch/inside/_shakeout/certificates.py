"""Loads CA certificates on first use: every HTTP client parses them all, and few trials use TLS."""

import os
from collections.abc import Callable
from typing import Any

from .hooks import after_import


def install(authority: str | None, is_diverted: Callable[[int], bool]) -> None:
    """Every context also trusts `authority`, even one that an SDK gave its own bundle.

    `is_diverted` tells whether Shakeout is at the other end of a descriptor.
    """
    after_import("ssl", lambda ssl: _load_certificates_late(ssl, authority, is_diverted))


def _load_certificates_late(
    ssl: Any, authority: str | None, is_diverted: Callable[[int], bool]
) -> None:
    context = ssl.SSLContext
    waiting, real_load = "_shakeout_waiting", context.load_verify_locations

    def put_off(name: str) -> None:
        load = getattr(context, name)

        def later(self: Any, *args: Any, **options: Any) -> None:
            given = [value for value in (*args, *options.values()) if value is not None]
            if all(
                isinstance(value, (str, os.PathLike)) and os.path.exists(value) for value in given
            ):
                vars(self).setdefault(waiting, []).append(lambda: load(self, *args, **options))
            else:
                load(self, *args, **options)

        setattr(context, name, later)

    def catch_up_before(name: str) -> None:
        use = getattr(context, name)

        def loaded_first(self: Any, *args: Any, **options: Any) -> Any:
            # On a connection to Shakeout, only its own authority is of any use.
            if not (name == "_wrap_socket" and args and is_diverted(args[0].fileno())):
                # Loads stay listed until done, so a second thread never goes on without them.
                for load in vars(self).get(waiting, ()):
                    load()
                vars(self).pop(waiting, None)
            if authority and name.startswith("_wrap"):
                real_load(self, authority)
            return use(self, *args, **options)

        setattr(context, name, loaded_first)

    for name in ("load_verify_locations", "set_default_verify_paths"):
        put_off(name)
    for name in ("_wrap_socket", "_wrap_bio", "get_ca_certs", "cert_store_stats"):
        catch_up_before(name)
