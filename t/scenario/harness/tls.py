"""A certificate authority that exists for one test."""

import ipaddress
import itertools
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def _subject(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    def __init__(self, directory):
        self._directory = directory
        self._serials = itertools.count(1)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.path, _ = self._sign("Test CA", self._key, x509.BasicConstraints(True, None))

    def issue(self, *names):
        """Returns the paths of a certificate and its key; the first name is the CN."""
        names = names or ("localhost", "127.0.0.1")
        extension = x509.SubjectAlternativeName([_alternative_name(name) for name in names])
        return self._sign(names[0], ec.generate_private_key(ec.SECP256R1()), extension)

    def client_context(self):
        return ssl.create_default_context(cafile=self.path)

    def server_context(self, *names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*names))
        return context

    def _sign(self, name, key, extension):
        serial = next(self._serials)
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(_subject("Test CA"), _subject(name), key.public_key(), serial)
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        certificate_path = self._directory / f"{serial}.crt"
        certificate_path.write_bytes(certificate.public_bytes(pem))
        key_path = self._directory / f"{serial}.key"
        key_path.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return certificate_path, key_path
