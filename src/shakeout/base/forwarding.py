"""What everything that sends HTTP onwards must agree on."""

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
# These describe one connection, so they are not passed on to the next.
CONNECTION_HEADERS = (
    *("connection", "expect", "keep-alive", "proxy-connection"),
    *("te", "transfer-encoding", "upgrade"),
)


def proxy_for(scheme: str, host: str | None) -> str | None:
    """By the environment. aiohttp's own `trust_env` would also send whatever ~/.netrc holds."""
    from urllib.request import getproxies, proxy_bypass  # slow to import, and seldom needed

    if host in LOOPBACK_HOSTS or proxy_bypass(host or ""):
        return None
    return getproxies().get(scheme)
