"""An OpenID Connect provider on loopback that behaves as a named one documents. It has no login form."""

import json
import threading
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from askonce.server.core.settings import DISCOVERY_PATH

SECRET = "Ab8Q~stand-in.secret_"
BASIC, POST = "client_secret_basic", "client_secret_post"
_KEY = RSAKey.generate_key(2048, auto_kid=True)


class StandIn(ThreadingHTTPServer):
    """It signs in whoever `claims` describes. `{}` in `issuer` is its own address."""

    def __init__(self, path, issuer=None, offers=(POST, BASIC), takes=(POST, BASIC)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.setting = self.url + path
        self.issuer = issuer.replace("{}", self.url) if issuer else self.setting
        self.offers, self.takes = offers, takes
        self.claims, self.nonce, self.tried = {}, None, []
        #: What the browser last asked for, and whether a request for `offline_access` is turned down.
        self.asked, self.refuses_offline = {}, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, (_, _, path, query, _) = self.server, urlsplit(self.path)
        if path == urlsplit(provider.setting).path.rstrip("/") + DISCOVERY_PATH:
            endpoints = {
                f"{one}_endpoint": f"{provider.url}/{one}" for one in ("authorization", "token", "userinfo")
            }
            self._send(
                issuer=provider.issuer,
                jwks_uri=f"{provider.url}/keys",
                id_token_signing_alg_values_supported=["RS256"],
                token_endpoint_auth_methods_supported=provider.offers,
                scopes_supported=["openid"] + ["offline_access"] * ("google" not in provider.issuer),
                **endpoints,
            )
        elif path == "/authorization":
            asked = provider.asked = dict(parse_qsl(query))
            provider.nonce = asked["nonce"]
            self._send(302, f"{asked['redirect_uri']}?{urlencode({'code': 'code', 'state': asked['state']})}")
        elif path == "/keys":
            self._send(**KeySet([_KEY]).as_dict(private=False))
        elif path == "/userinfo":
            self._send(**{name: value for name, value in provider.claims.items() if name in ("sub", "email")})
        else:
            self._send(404)

    def do_POST(self):
        provider, form = (
            self.server,
            dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode())),
        )
        basic = b64decode(self.headers.get("authorization", "").removeprefix("Basic ")).decode()
        method, secret = (BASIC, basic.partition(":")[2]) if basic else (POST, form.get("client_secret"))
        provider.tried.append(method)
        if method not in provider.takes or secret != SECRET:
            return self._send(401, error="invalid_client")
        if provider.refuses_offline and "offline_access" in provider.asked["scope"]:
            return self._send(400, error="not_allowed")
        now = int(time.time())
        claims = {
            "iss": provider.issuer,
            "aud": "askonce",
            "iat": now,
            "exp": now + 600,
            "nonce": provider.nonce,
        }
        signed = jwt.encode({"alg": "RS256", "kid": _KEY.kid}, claims | provider.claims, _KEY)
        return self._send(token_type="Bearer", access_token="opaque", expires_in=600, id_token=signed)

    def _send(self, status=200, location=None, **body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
