"""The deployment files and their pages, as far as they can be run with no container engine or systemd."""

import json
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from askonce.server.embedded import EmbeddedServer
from chaos.network import nginx
from tests.ops.support import METRICS_TOKEN, log_entries
from tests.support.examples import first_column
from tests.support.programs import eventually, free_port, require
from tests.support.server import Caller, ServerProcess

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["Dockerfile", "deploy/askonce.service"])
def test_a_service_puts_no_secret_in_its_log(name, tmp_path):
    [command] = re.findall(r"^(?:CMD|ExecStart).*serve.*", (ROOT / name).read_text(), re.MULTILINE)
    with ServerProcess(tmp_path / "data", *re.findall(r"--no-[\w-]+", command)) as server:
        assert server.admin("add-user", "you@example.com", "--admin")["invite_url"].startswith(server.url)
    assert not re.search("ask_|whsec_|/setup/", server.log.read_text())


def test_every_metric_is_documented(tmp_path):
    with EmbeddedServer(tmp_path, {"ASKONCE_METRICS_TOKEN": METRICS_TOKEN}) as server:
        text = Caller(server.url, METRICS_TOKEN).get("/metrics").text
    assert first_column("operations.md", r"askonce_\w+") == set(re.findall(r"# TYPE (\w+)", text))


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "askonce.service"
    installed = str(Path(sys.executable).with_name("askonce"))
    unit.write_text(
        (ROOT / "deploy/askonce.service").read_text().replace("/opt/askonce/bin/askonce", installed)
    )
    done = subprocess.run(
        [require("systemd-analyze", "systemd"), "verify", unit], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "askonce.service" not in done.stderr  # An unknown key is only a warning.


def test_nginx_serves_https_and_the_images_health_check_works(prepare, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    openssl = [require("openssl", "openssl"), *shlex.split(f"{request} {files}")]
    subprocess.run(openssl, cwd=tmp_path, check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
    url = f"https://127.0.0.1:{(port := free_port())}"

    with prepare(tmp_path, ASKONCE_PUBLIC_URL=url) as server:
        site = (ROOT / "deploy/nginx.conf").read_text().replace(":8642", f":{server.port}")
        site = re.sub(
            "/etc/ssl/askonce|/var/log/nginx", str(tmp_path), site.replace(" 443", f" 127.0.0.1:{port}")
        )
        with nginx(tmp_path, site, port), httpx2.Client(verify=trusting, trust_env=False) as client:
            page = client.get(server.reviewer.invite_url, headers={"X-Forwarded-For": "192.0.2.7"})
            assert page.status_code == 200
            assert page.headers["Strict-Transport-Security"]
            [entry] = eventually(
                lambda: [one for one in log_entries(server) if "invite" in one.get("route", "")]
            )
            assert entry["client"] == "127.0.0.1"

        [check] = re.findall(r"^ +CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
        subprocess.run([sys.executable, *json.loads(check.replace("8642", str(server.port)))[1:]], check=True)
    proxy_log = (tmp_path / "askonce.log").read_text()
    assert entry["request_id"] in proxy_log
    assert "invite" not in proxy_log
