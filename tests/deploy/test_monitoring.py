"""The alert rules and the dashboard, on the real promtool and Prometheus."""

import asyncio
import json
import math
import re
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.harness import process, program, until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yaml"
ALERT_TESTS = DEPLOY / "prometheus" / "alerts.test.yaml"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$backend": ".*", "$model": ".*"}


def promtool(*arguments, page=None):
    done = subprocess.run([program("promtool"), *arguments], input=page, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@asynccontextmanager
async def prometheus(folder, target):
    """Gives the address of one that scrapes the target."""
    job = {"job_name": "llm-gateway", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
    (folder / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    options = ["--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    child = await asyncio.create_subprocess_exec(program("prometheus"), *options, cwd=folder, stderr=subprocess.DEVNULL)
    try:
        sockets = psutil.Process(child.pid).net_connections
        (port,) = await until(lambda: [each.laddr.port for each in sockets() if each.status == psutil.CONN_LISTEN])
        yield f"http://127.0.0.1:{port}"
    finally:
        child.kill()
        await child.wait()


def test_every_alert_has_a_passing_unit_test_and_says_what_to_do():
    promtool("test", "rules", ALERT_TESTS)
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in RULES}
    assert all(rule["annotations"]["description"] for rule in RULES)


async def test_promtool_accepts_the_metrics_page_and_the_rules_name_only_what_is_on_it(rig):
    await rig.ask()
    page = await rig.metrics_page()
    promtool("check", "metrics", page=page)
    queries = [rule["expr"] for rule in RULES] + [t["expr"] for panel in DASHBOARD["panels"] for t in panel["targets"]]
    for name, selector in re.findall(r"(gateway_\w+)(\{.*?\})?", " ".join(queries)):
        assert f"# TYPE {re.sub('_(bucket|count|sum)$', '', name)} " in page
        for label, values in re.findall(r'(\w+)[=!~]+"([\w|]+)"', selector):
            for value in values.split("|"):
                assert re.search(rf'^{name}{{.*{label}="{value}"', page, re.MULTILINE), (name, label, value)


async def test_every_dashboard_query_returns_data_from_the_demo(tmp_path):
    program("prometheus")
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {"${datasource}"}
    empty = {target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        empty.add(f'{metric}{{{label}!=""}}')

    async with process("demo") as demo, prometheus(tmp_path, demo.url.removeprefix("http://")) as url:

        async def has_data(query):
            query = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)
            async with demo.http.get(f"{url}/api/v1/query", params={"query": query}) as response:
                assert response.status in (200, 503), await response.text()  # 503 while it starts
                series = (await response.json())["data"]["result"] if response.ok else ()
            return any(math.isfinite(float(each["value"][1])) for each in series)

        with suppress(TimeoutError):
            async with asyncio.timeout(80):
                while empty := [query for query in empty if not await has_data(query)]:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
    assert not empty
