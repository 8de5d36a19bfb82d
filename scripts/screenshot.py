"""Makes docs/status-page.png: the status page over simulated engines, one of which floods.

The history's figures are made up, since nobody would wait a day for a picture.
Run it from the checkout, with the dev extra installed and chromium-headless-shell on PATH:

    python -m scripts.screenshot              # about five minutes, most of it traffic for the plots
    python -m scripts.screenshot --all DIR    # every scene, light, dark and on a phone, to look over a change
"""

import argparse
import asyncio
import logging
import math
import random
import shutil
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx
from playwright.async_api import async_playwright

from gateway import Config
from gateway.app import Gateway
from gateway.cli import server
from gateway.simulator import Flood, Loop, SimulatedEngine
from gateway.store.batch import STEP_SECONDS
from gateway.telemetry import Place
from gateway.telemetry.incidents import incident

PICTURE = Path(__file__).parent.parent / "docs" / "status-page.png"
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LOOKS = {"light": ("light", 1200), "dark": ("dark", 1200), "phone": ("light", 390)}
ARC_NAME = "/llm/models/Qwen3.6-35B-A3B"
MODELS = {"qwen": {"served_as": [ARC_NAME]}}


@asynccontextmanager
async def gateway_over(engines, *, up=True):
    async with AsyncExitStack() as stack:
        for engine in engines.values():
            await stack.enter_async_context(engine)
            if not up:
                await engine.stop()
        backends = {name: {"url": engine.url, "max_concurrency": 8} for name, engine in engines.items()}
        backends["arc"]["engine"] = "llm-scaler"
        backends["arc"]["restart"] = ["sleep", "60"]
        gateway = Gateway(Config.model_validate({"backends": backends, "models": MODELS, "timeouts": {"shutdown": 0}}))
        listener = stack.enter_context(server.listen("127.0.0.1", 0))
        await stack.enter_async_context(server.serving(gateway, listener))
        invent_history(gateway.service.store.batch)
        http = httpx.AsyncClient(base_url=server.url_of(listener), trust_env=False, timeout=60)
        yield await stack.enter_async_context(http)


def invent_history(batch):
    """A month of working days and nightly batches. Last night `arc` slowed, went bad and was restarted."""
    chance, now, bad_step = random.Random(1), time.time(), 22
    for ago in range(1, 30 * 48):
        at, by_day = now - ago * STEP_SECONDS, max(math.cos(2 * math.pi * (ago - 4) / 48), 0)
        tokens = {"ann": 9e5 * by_day, "bob": 5e5 * by_day, "nightly-eval": 6e5 * (18 < ago % 48 < 30)}
        tokens = {key: int(amount * chance.uniform(0.5, 1)) for key, amount in tokens.items()}
        for key, amount in tokens.items():
            batch.count(at, "tokens", key, amount)
        batch.count(at, "answers", "whole", sum(tokens.values()) // 2000)
        batch.count(at, "answers", "rescued", 30 * (ago == bad_step))
        batch.count(at, "answers", "failed", 2 * (ago == bad_step))
        for backend, speed in {"arc": 30 if ago == bad_step else 62, "spark-1": 55, "spark-2": 51}.items():
            batch.count(at, "paced_tokens", backend, speed * chance.uniform(0.97, 1.03))
            batch.count(at, "paced_seconds", backend, 1)
    for kind, later in (("quarantined", 0), ("restarted", 70)):
        when = now - bad_step * STEP_SECONDS + later
        batch.add_incident(incident(kind, Place("arc", "llm-scaler", None), "", time=when))


def small_fleet():
    return {
        "arc": SimulatedEngine("vllm", [ARC_NAME], tokens_per_second=62),
        "spark-1": SimulatedEngine("sglang", ["qwen"], tokens_per_second=55),
        "spark-2": SimulatedEngine("sglang", ["qwen"], tokens_per_second=55),
    }


async def ask(http, model):
    messages = [{"role": "user", "content": f"Tell story {random.random()} in {random.randrange(120, 160)} tokens."}]
    await http.post("/v1/chat/completions", json={"model": model, "messages": messages, "stream": True})


async def traffic(http, seconds, models=("qwen",)):
    end = time.monotonic() + seconds
    async with asyncio.TaskGroup() as requests:
        while time.monotonic() < end:
            requests.create_task(ask(http, random.choice(models)))
            await asyncio.sleep(random.expovariate(1.5))


async def shoot(browser, http, path, scheme, width, search=""):
    page = await browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 700})
    await page.goto(str(http.base_url.join("/ui")))
    await page.wait_for_selector("tbody tr")
    if search:
        await page.get_by_label("Request id").fill(search)
        await page.get_by_role("button", name="Last month").click()
        await page.wait_for_selector(".request")
    await page.screenshot(path=path, full_page=True)
    await page.close()


async def readme_picture(browser):
    engines = small_fleet()
    async with gateway_over(engines) as http:
        await traffic(http, 270)
        engines["arc"].fail(Flood(at=20), times=None)
        while (await http.get("/admin/status")).json()["ok"]:  # one at a time, so that the list tells one story
            await ask(http, "qwen")
        await traffic(http, 20)
        busy = asyncio.create_task(traffic(http, 3))
        await shoot(browser, http, PICTURE, "light", 1200)
        await busy


async def every_scene(browser, folder):
    async def scene(name, http, search=""):
        for look, (scheme, width) in LOOKS.items():
            await shoot(browser, http, folder / f"{name}-{look}.png", scheme, width, search)

    engines = small_fleet()
    async with gateway_over(engines) as http:
        await traffic(http, 3)
        await scene("well", http)
        engines["arc"].fail(Flood(at=20), times=None)
        engines["spark-1"].fail(Loop(at=10))
        await traffic(http, 3)
        await scene("bad", http)
        rescue = next(each for each in (await http.get("/admin/incidents")).json()["incidents"] if each["request_id"])
        await scene("story", http, rescue["request_id"])
    async with gateway_over(small_fleet(), up=False) as http:
        await asyncio.sleep(3)
        await scene("down", http)
    models = ("qwen", "Kimi-K2.6", "gpt-oss-120b")
    engines = small_fleet() | {f"node-{n:02}": SimulatedEngine("vllm", [models[n % 3]]) for n in range(47)}
    async with gateway_over(engines) as http:
        engines["node-07"].fail(Flood(at=5), times=None)
        await engines["node-30"].stop()
        await http.post("/admin/backends/node-07/check")
        await http.post("/admin/backends/node-12/drain")
        await traffic(http, 8, models)
        await scene("fifty", http)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--all", type=Path, metavar="DIR", help="save every scene here instead")
    folder = parser.parse_args().all
    chromium = shutil.which("chromium-headless-shell") or sys.exit("chromium-headless-shell is not on PATH")
    logging.getLogger("gateway").setLevel(logging.ERROR)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        await (every_scene(browser, folder) if folder else readme_picture(browser))


if __name__ == "__main__":
    asyncio.run(main())
