"""The deployment files and their pages, as far as they can be run with no container engine or systemd."""

import json
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2
import yaml

from askonce.server.core.settings import DEFAULT_HOST, DEFAULT_PORT
from askonce.server.embedded import EmbeddedServer
from chaos.network import nginx
from tests.ops.machine import Machine
from tests.ops.support import METRICS_TOKEN, log_entries
from tests.support.examples import ROOT, code_blocks, first_column
from tests.support.programs import eventually, free_port, require
from tests.support.server import Caller, http

INSTALL, ADD_ADMIN, DOCKER, COMPOSE = code_blocks("deployment.md", "sh")


def the_first_admin_is_invited(machine, printed, public_url):
    """The link is to the server that runs, whose log holds no secret."""
    [path] = re.findall(rf"{re.escape(public_url)}(/invite/\S+)", printed)
    assert "you@example.com" in http().get(machine.server.url + path).text
    assert not re.search("ask_|whsec_|/setup/|/invite/[^{]", machine.server.log.read_text())


def test_the_steps_for_systemd(tmp_path):
    with Machine(tmp_path) as machine:
        the_first_admin_is_invited(machine, machine.type(INSTALL + ADD_ADMIN), "https://ask.example.com")
    assert (tmp_path / "var/lib/askonce/askonce.db").exists()
    assert (tmp_path / "etc/askonce.env").stat().st_mode & 0o777 == 0o600


def test_the_steps_for_docker(tmp_path):
    with Machine(tmp_path) as machine:
        the_first_admin_is_invited(machine, machine.type(DOCKER), machine.server.url)
    assert {"askonce.db", "secret.key"} <= {file.name for file in (tmp_path / "data").iterdir()}


def test_the_steps_for_compose(postgres, tmp_path):
    with Machine(tmp_path, postgres.new_database) as machine:
        the_first_admin_is_invited(machine, machine.type(COMPOSE), "http://127.0.0.1:8642")
    assert [file.name for file in (tmp_path / "data").iterdir()] == ["secret.key"]
    assert (machine.clone / ".env").stat().st_mode & 0o777 == 0o600


def test_the_scrape_finds_every_metric_that_is_documented(tmp_path):
    [job] = yaml.safe_load(*code_blocks("operations.md", "yaml"))["scrape_configs"]
    assert (job["static_configs"], list(job["authorization"])) == (
        [{"targets": [f"{DEFAULT_HOST}:{DEFAULT_PORT}"]}],
        ["credentials_file"],
    )
    with EmbeddedServer(tmp_path, {"ASKONCE_METRICS_TOKEN": METRICS_TOKEN}) as server:
        text = Caller(server.url, METRICS_TOKEN).get(job.get("metrics_path", "/metrics")).text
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
