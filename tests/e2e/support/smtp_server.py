"""An SMTP server on loopback that wants a login unless it is a relay, and prints each mail as a line of JSON."""

import email
import email.policy
import json
import ssl
import sys
import threading

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult


class Printer:
    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        parts = {kind: mail.get_body(kind).get_content() for kind in ["plain", "html"]}
        print(json.dumps({"to": envelope.rcpt_tos, "headers": dict(mail.items()), **parts}), flush=True)
        return "250 OK"


def log_in(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"belfry", b"mail-secret"), handled=False)


port, mode = int(sys.argv[1]), sys.argv[2]
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
tls.load_cert_chain("cert.pem", "key.pem")
with_login = {"authenticator": log_in, "auth_required": True, "auth_require_tls": False}
options = {
    "relay": {},
    "plain": with_login,
    "tls": {"ssl_context": tls, **with_login},
    "starttls": {"tls_context": tls, "require_starttls": True, **with_login},
}[mode]
Controller(Printer(), "127.0.0.1", port, **options).start()
threading.Event().wait()
