"""The files that servers are given, and the variables that name them."""

import random
import subprocess

from .model import OUTPUT
from .programs import require

CERTIFICATE = OUTPUT / "certificate.pem"
KEY = OUTPUT / "key.pem"
STATIC = OUTPUT / "static"
FILE_NAME = "1mib.bin"
FILE = random.Random(0).randbytes(1 << 20)

TLS_ENV = {
    f"{prefix}_TLS_{name}": str(path)
    for prefix in ("LAMEDUCK", "PEER")
    for name, path in (("CERT", CERTIFICATE), ("KEY", KEY))
}
STATIC_ENV = {"TESTBED_STATIC": str(STATIC)}


def write() -> None:
    STATIC.mkdir(parents=True, exist_ok=True)
    (STATIC / FILE_NAME).write_bytes(FILE)
    if not CERTIFICATE.exists():
        command = [
            *(require("openssl", "openssl"), "req", "-x509", "-nodes", "-days", "3650"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", str(KEY), "-out", str(CERTIFICATE)),
        ]
        subprocess.run(command, capture_output=True, check=True)
