"""A throwaway certificate authority, for standing in for hosts that are reached over TLS."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
_NODE_BUNDLE = "NODE_EXTRA_CA_CERTS"


class Authority:
    """Its key is never written, and only a trial's processes are told to trust it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "authority.pem"
        self._key, self._host_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _name("Shakeout throwaway authority")
        self._contexts: dict[str, ssl.SSLContext] = {}
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.path.write_bytes(certificate.public_bytes(_PEM))

    def context_for(self, host: str = "127.0.0.1") -> ssl.SSLContext:
        """A server's context. A client that names another host gets that one's certificate."""
        if host not in self._contexts:
            self._contexts[host] = self._issue(host)
        return self._contexts[host]

    def trust_variables(self, variables: Mapping[str, str], cwd: Path) -> dict[str, str]:
        """The authorities that were trusted stay so, for the hosts under `allow`."""
        certifi = find_spec("certifi")
        fallback = certifi and certifi.origin and Path(certifi.origin).with_name("cacert.pem")
        usual = ssl.get_default_verify_paths().cafile or fallback
        bundles: dict[object, str] = {}  # by the file that each extends
        trusting = {}
        for name in (*_BUNDLES, _NODE_BUNDLE):
            before = variables.get(name) or (usual if name in _BUNDLES else None)
            if before not in bundles:
                bundle, theirs = self.path.with_name(f"authorities{len(bundles)}.pem"), b""
                with suppress(OSError):
                    theirs = (cwd / before).read_bytes() if before else b""
                bundle.write_bytes(self.path.read_bytes() + theirs)
                bundles[before] = os.fspath(bundle)
            trusting[name] = bundles[before]
        return trusting

    def _issue(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host.encode("ascii", "replace").decode())
        certificate = (
            self._draft(_name("Shakeout stub"), self._host_key)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        private = self._host_key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        identity = self.path.with_name("stub.pem")
        identity.write_bytes(private + certificate.public_bytes(_PEM))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity)
        identity.unlink()
        context.num_tickets = 0  # a ticket would look like the start of a reply to a waiting client
        context.sni_callback = self._answer_as
        return context

    def _answer_as(self, line: ssl.SSLSocket | ssl.SSLObject, host: str | None, _: object) -> None:
        if host:
            line.context = self.context_for(host.lower())

    def _draft(
        self, subject: x509.Name, holder: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        window = (now - timedelta(days=1), now + timedelta(days=7))
        serial, public = x509.random_serial_number(), holder.public_key()
        signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder(self._name, subject, public, serial, *window)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(signed_by, critical=False)
        )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
