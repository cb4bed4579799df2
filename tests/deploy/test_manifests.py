"""Each file passes its own tool, and starts vcdstream in a way that vcdstream accepts."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import kubernetes_validate
import yaml

from tests.deploy.programs import DEPLOY, ROOT, run_program
from vcdstream_daemon.settings import ENV_PREFIX, Settings

UNIT = DEPLOY / "systemd/vcdstream.service"


def assert_accepted(cli, arguments):
    """`--help` is answered only once every option before it has been recognised."""
    result = cli(*arguments, "--help")
    assert result.returncode == 0, result.stderr


def test_every_variable_is_a_setting():
    texts = [path.read_text() for path in DEPLOY.rglob("*") if path.is_file()]
    names = set(re.findall(rf"{ENV_PREFIX}([A-Z_]+)", "\n".join(texts)))
    assert {"DATA_DIR", "REDIS_URL"} <= names <= {name.upper() for name in Settings.model_fields}


def test_the_unit_is_valid_and_hardened(cli, tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/vcdstream/bin/vcdstream", sys.executable))
    assert UNIT.name not in run_program("systemd-analyze", "verify", unit).stderr
    run_program("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert_accepted(cli, shlex.split(re.search("ExecStart=(.*)", UNIT.read_text())[1])[1:])


def test_the_documented_alias_has_the_settings_of_the_unit():
    alias = re.search("alias vcdstream=.*", (ROOT / "docs/deploy.md").read_text())[0]
    unit = UNIT.read_text()
    assert re.search(r"--config \S+", unit)[0] in alias
    assert f"--data-dir {re.search('DATA_DIR=(.*)', unit)[1]}" in alias


def test_the_dockerfile_passes_hadolint():
    run_program("hadolint", DEPLOY / "docker/Dockerfile")


def test_compose_mounts_what_exists_and_listens_on_loopback_only(cli):
    command = ["-f", DEPLOY / "docker/compose.yaml", "config", "--format", "json"]
    result = run_program(
        "docker-compose",
        *command,
        env=os.environ | {"REDIS_PASSWORD": "secret", "TZ": "Asia/Tokyo"},
    )
    services = json.loads(result.stdout)["services"]
    assert set(services) == {"daemon", "worker", "redis", "queue", "prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert Path(volume["source"]).exists() or not volume["target"].startswith("/etc")
        if "build" in service:
            assert service["environment"]["TZ"] == "Asia/Tokyo"
            assert_accepted(cli, service["command"])


def test_kubernetes_manifests_fit_the_schema_and_run_unprivileged(cli):
    resources = list(
        yaml.safe_load_all(run_program("kustomize", "build", DEPLOY / "kubernetes").stdout)
    )
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    (console,) = (
        r["spec"] for r in resources if (r["kind"], r["metadata"]["name"]) == ("Service", "daemon")
    )
    assert "daemon-0" in console["selector"].values()
    assert console["publishNotReadyAddresses"]
    pods = [r["spec"]["template"]["spec"] for r in resources if "template" in r.get("spec", {})]
    assert len(pods) == 4
    for pod in pods:
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        if "vcdstream" in container["image"]:
            assert_accepted(cli, container["args"])
