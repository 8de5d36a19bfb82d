"""The files under deploy/ are read by the programs that they are for, and agree with the gateway and each other.

No cluster, Docker engine or systemd runs them.
"""

import argparse
import configparser
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from gateway import load_config
from gateway.apis import APIS
from gateway.app import CUT_OFF_SECONDS
from gateway.cli import serve
from gateway.config import ConfigError, Timeouts
from gateway.config.schema import Limits, Responses
from gateway.store import Retention, default_path
from tests.harness import program

DEPLOY = Path(__file__).parents[2] / "deploy"
KUBERNETES = DEPLOY / "kubernetes"
KUBERNETES_VERSION = "1.34"
ROUTE = yaml.safe_load((KUBERNETES / "route.yaml").read_text())
VALIDATE_ROUTE = """
import {HTTPRoute} from "@kubernetes-models/gateway-api/gateway.networking.k8s.io/v1/HTTPRoute";
new HTTPRoute(JSON.parse(process.argv[1])).validate();
"""


def output_of(*command, **variables):
    ended = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"], **variables})
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def serve_options(words):
    assert words[0] == "serve"
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    return parser.parse_args(words[1:])


def loaded(path, variables):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", variables)
        return load_config(path)


@pytest.fixture(scope="module")
def objects():
    """By kind and name."""
    rendered = output_of(program("kubectl"), "kustomize", KUBERNETES)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered)}


def pod_of(objects, name):
    return (objects.get(("StatefulSet", name)) or objects["Deployment", name])["spec"]["template"]


def test_the_manifests_fit_the_schemas(objects):
    kinds = {"ConfigMap", "Deployment", "PodDisruptionBudget", "Secret", "Service", "StatefulSet"}
    for each in objects.values():
        kubernetes_validate.validate(each, KUBERNETES_VERSION, strict=True)
    assert {kind for kind, _ in objects} == kinds
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            objects["Service", "llm-gateway"] | {"spec": {"prots": []}}, KUBERNETES_VERSION, True
        )


def test_the_route_fits_the_gateway_apis_schema():
    if not (folder := os.environ.get("LLM_GATEWAY_SCHEMAS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LLM_GATEWAY_SCHEMAS is not set; see .ci/run")

    def complaint(route):
        command = program("node"), "--input-type=module", "--eval", VALIDATE_ROUTE, json.dumps(route)
        ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return ended.returncode and ended.stderr

    assert not complaint(ROUTE)
    assert "timeouts/request" in complaint(json.loads(json.dumps(ROUTE).replace('"0s"', '"never"')))


def test_the_proxies_pass_every_route_of_a_clients_and_none_of_an_operators(objects):
    (rule,) = ROUTE["spec"]["rules"]
    (backend,) = rule["backendRefs"]
    assert backend["port"] == objects["Service", backend["name"]]["spec"]["ports"][0]["port"]
    paths = [match["path"] for match in rule["matches"]]
    in_route = "|".join(path["value"] + {"Exact": "$", "PathPrefix": "/"}[path["type"]] for path in paths)
    in_nginx = re.search(r"location ~ (\S+)", (DEPLOY / "nginx/llm-gateway.conf").read_text())[1]
    for pattern in (in_route, in_nginx):
        assert [path for path in (*APIS, "/metrics", "/ui", "/admin/status") if re.match(pattern, path)] == list(APIS)


@pytest.mark.parametrize("name", ["llm-gateway", "llm-gateway-redis"])
def test_each_pod_is_unprivileged_and_its_service_finds_it(objects, name):
    pod, service = pod_of(objects, name), objects["Service", name]["spec"]
    (container,) = pod["spec"]["containers"]
    assert service["selector"] == pod["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert pod["spec"]["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert not pod["spec"]["automountServiceAccountToken"]


def test_the_pod_loads_its_config_and_outlasts_a_long_answer(objects, tmp_path):
    pod = pod_of(objects, "llm-gateway")
    (container,) = pod["spec"]["containers"]
    options = serve_options(container["args"])
    assert (options.host, options.port) == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert str(Path(options.config).parent) == container["volumeMounts"][0]["mountPath"]
    files = objects["ConfigMap", pod["spec"]["volumes"][0]["configMap"]["name"]]["data"]
    path = tmp_path / "config.yaml"
    path.write_text(files[Path(options.config).name])

    secrets = objects["Secret", container["envFrom"][0]["secretRef"]["name"]]["data"]
    with pytest.raises(ConfigError, match=r"auth\.keys"):
        loaded(path, secrets)  # as shipped, there is no key to forget to change
    config = loaded(path, {name: f"{name}-value" for name in secrets})

    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["spec"]["terminationGracePeriodSeconds"] > pause + config.timeouts.shutdown + CUT_OFF_SECONDS
    assert objects["PodDisruptionBudget", "llm-gateway"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    for secret_url, headless in ((config.backends["grok"].url, True), (config.redis.url, False)):
        url = urlsplit(secret_url.get_secret_value())
        service = objects["Service", url.hostname]["spec"]
        assert (service["ports"][0]["port"], service.get("clusterIP") == "None") == (url.port, headless)


async def test_the_probes_pass_while_no_engine_is_up(objects, rig):
    await rig.a.stop()
    await rig.b.stop()
    (container,) = pod_of(objects, "llm-gateway")["spec"]["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert (await rig.send("GET", container[probe]["httpGet"]["path"])).status == 200


def test_the_compose_file_parses_and_its_files_fit_together():
    secrets = {name: f"{name}-value" for name in ("API_KEY", "ADMIN_KEY", "METRICS_KEY", "GRAFANA_PASSWORD")}
    command = program("docker-compose"), "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"
    project = json.loads(output_of(*command, **secrets))
    services = project["services"]
    mounted = {
        volume["target"]: Path(volume["source"])
        for service in services.values()
        for volume in service["volumes"]
        if volume["type"] == "bind"
    }
    assert [path for path in mounted.values() if not path.exists()] == []

    gateway = services["gateway"]
    config = loaded(mounted["/etc/llm-gateway"] / "config.yaml", gateway["environment"])
    minutes, seconds = map(int, gateway["stop_grace_period"].removesuffix("s").split("m"))
    assert 60 * minutes + seconds > config.timeouts.shutdown + CUT_OFF_SECONDS

    prometheus = yaml.safe_load(mounted["/etc/prometheus/prometheus.yml"].read_text())
    assert f"/etc/prometheus/{prometheus['rule_files'][0]}" in mounted
    (job,) = prometheus["scrape_configs"]
    assert job["job_name"] == "llm-gateway"
    (secret,) = services["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret['source']}"
    assert secrets[project["secrets"][secret["source"]]["environment"]] == config.auth.metrics_key.get_secret_value()
    assert job["static_configs"] == [{"targets": [f"gateway:{gateway['ports'][0]['target']}"]}]
    (provider,) = yaml.safe_load(mounted["/etc/grafana/provisioning/dashboards/llm-gateway.yaml"].read_text())[
        "providers"
    ]
    assert f"{provider['options']['path']}/llm-gateway.json" in mounted


def test_no_gateway_config_goes_unloaded():
    configs = {path for path in DEPLOY.rglob("*.yaml") if "\nbackends:" in f"\n{path.read_text()}"}
    assert configs == {KUBERNETES / "config.yaml", DEPLOY / "compose/gateway/config.yaml"}


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd/llm-gateway.service").read_text()
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text)
    executable, *words = shlex.split(unit["Service"]["ExecStart"])
    assert serve_options(words).host == "127.0.0.1"
    assert unit["Service"].getint("TimeoutStopSec") > Timeouts().shutdown + CUT_OFF_SECONDS

    copy = tmp_path / "llm-gateway.service"
    copy.write_text(text.replace(executable, sys.executable))  # it checks that the program exists
    assert output_of(program("systemd-analyze"), "verify", "--recursive-errors=no", copy) == ""


def test_each_way_to_deploy_gives_the_state_file_a_lasting_place(objects, monkeypatch):
    image = (DEPLOY.parent / "Dockerfile").read_text()
    monkeypatch.setenv("XDG_STATE_HOME", re.search(r"^ENV .*XDG_STATE_HOME=(\S+)", image, re.MULTILINE)[1])
    folder = str(default_path(8080).parent)
    assert f"-o 65532 -g 65532 {folder}\nVOLUME {folder}\nUSER 65532" in image

    unit = (DEPLOY / "systemd/llm-gateway.service").read_text().splitlines()
    assert {"Environment=XDG_STATE_HOME=%S", f"StateDirectory={Path(folder).name}"} <= set(unit)

    compose = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())
    assert {f"{name}:{folder}" for name in compose["volumes"]} & set(compose["services"]["gateway"]["volumes"])

    (claim,) = objects["StatefulSet", "llm-gateway"]["spec"]["volumeClaimTemplates"]
    pod = pod_of(objects, "llm-gateway")["spec"]
    assert {"name": claim["metadata"]["name"], "mountPath": folder} in pod["containers"][0]["volumeMounts"]
    assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsGroup"]
    assert int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi")) * 2**30 > Retention().file_bytes


def test_redis_has_room_for_all_stored_responses_and_the_largest_body_twice(objects):
    (container,) = pod_of(objects, "llm-gateway-redis")["spec"]["containers"]
    shipped = yaml.safe_load((KUBERNETES / "config.yaml").read_text())
    needed = Responses(**shipped.get("responses", {})).max_mb + 2 * Limits(**shipped["limits"]).max_body_mb
    assert int(container["resources"]["limits"]["memory"].removesuffix("Mi")) > needed


def test_the_role_for_restarts_fits_the_schemas_and_reaches_only_named_pods():
    account, role, binding = objects = list(yaml.safe_load_all((KUBERNETES / "restart.yaml").read_text()))
    for each in objects:
        kubernetes_validate.validate(each, KUBERNETES_VERSION, strict=True)
    assert [(rule["resources"], bool(rule["resourceNames"])) for rule in role["rules"]] == [(["pods"], True)]
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"][0]["name"] == account["metadata"]["name"]


def test_systemd_takes_the_units_for_restarts_and_they_watch_the_file_that_the_manual_touches():
    watcher = DEPLOY / "systemd/restart-engine.path"
    output_of(program("systemd-analyze"), "verify", watcher, watcher.with_suffix(".service"))
    watched = re.search(r"PathChanged=(.*)", watcher.read_text())[1]
    assert f"[touch, {watched}]" in (DEPLOY.parent / "docs/cures.md").read_text()
