"""The status page, in headless Chromium."""

import re
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from gateway.api.service import Reload
from gateway.simulator import Flood, Loop, SimulatedEngine
from tests.harness import PATIENCE_SECONDS, program, until

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<script>document.title = 'ran'</script><img src=x onerror=alert(1)>"

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
async def visit():
    """Opens a rig's page, and fails the test on a script error, a broken policy or a request to anywhere else."""
    chromium, mishaps = program("chromium"), []
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        stack.push_async_callback(browser.close)

        async def visit(rig, **options):
            page = await browser.new_page(**options)
            page.on("pageerror", mishaps.append)
            page.on("dialog", mishaps.append)
            page.on("console", lambda line: "Failed to load" in line.text or mishaps.append(line.text))
            page.on("request", lambda request: request.url.startswith(rig.url) or mishaps.append(request.url))
            await page.clock.install()
            await page.goto(f"{rig.url}/ui")
            return page

        yield visit
    assert mishaps == []


async def next_poll(page):
    await page.clock.fast_forward(1500)


def row(page, backend):
    return page.get_by_role("row").filter(has=page.get_by_role("button", name=backend, exact=True))


async def test_a_flood_a_quarantine_and_a_drain(start, visit):
    rig = await start()
    page = await visit(rig)
    headline = page.get_by_role("heading", level=1)
    await expect(headline).to_have_text("All is well")

    rig.a.fail(Flood(at=10), times=None)
    got = await rig.ask(stream=True, headers={"x-request-id": "flooded"})
    assert got.error is None
    await until(lambda: rig.quarantined("a"))
    await next_poll(page)
    await expect(headline).to_have_text("Needs attention: sim on a is quarantined")
    await expect(row(page, "a")).to_contain_text(re.compile("quarantined for .*two canaries failed.*1 trip"))
    await expect(row(page, "a").locator("mark")).to_contain_text("!!!!!!!!")
    await expect(row(page, "a").get_by_role("img", name="1 attempt and 1 trip")).to_be_visible()

    await page.get_by_role("button", name="request flooded").first.click()
    await expect(page.locator(".incident .badge")).to_have_text(["rescue", "flood"])
    flood = page.locator(".incident").last
    await expect(flood).to_contain_text(re.compile("tokens discarded.*the client got a sound answer"))
    await flood.get_by_role("button", name="Record").click()
    await expect(flood.locator("pre")).to_contain_text('"version": "0.32.0"')

    rig.a.heal()
    await page.get_by_role("button", name="Check a").click()
    await expect(page.locator("#notice")).to_have_text("a passed its check: two canaries were sound.")
    await expect(headline).to_have_text("All is well")

    # By keyboard: the focus must outlast the refreshes.
    await page.get_by_role("button", name="Drain b").press("Enter")
    await expect(row(page, "b")).to_contain_text("draining")
    assert rig.backend("b").state == "draining"
    await expect(page.get_by_role("button", name="Resume b")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(row(page, "b")).to_contain_text("healthy")
    assert rig.backend("b").state == "healthy"


async def test_output_names_and_errors_stay_text_and_fit_a_phone(start, visit):
    model = f"<b>{'long' * 30}</b>"
    rig = await start(SimulatedEngine("vllm", [model]))
    rig.a.fail(Loop(at=5, sentence=f" Then he typed {MARKUP} \u202e once more."))
    await rig.ask(model=model, headers={"x-request-id": "<i>id</i>"})
    rig.service.last_reload = Reload(0, MARKUP)
    page = await visit(rig, viewport={"width": 360, "height": 700}, color_scheme="dark")
    mark = page.locator(".incident mark")
    await expect(mark).to_contain_text("<script>")
    await expect(mark).to_contain_text(r"\u{202e}")
    await expect(page.get_by_role("heading", name=model)).to_be_visible()
    await expect(page.locator("#verdict pre")).to_have_text(MARKUP)
    await expect(page.locator("main script, main img, main i, h2 b")).to_have_count(0)
    await expect(page).to_have_title("Needs attention: the config file was refused · llm-gateway")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_it_asks_for_the_key_folds_a_long_list_and_says_when_it_has_lost_the_gateway(start, visit):
    rig = await start(*["vllm"] * 8, auth={"admin_key": "open-sesame-1234"})
    rig.service.fleet.roster.set_draining(rig.backend("c"), True)
    page = await visit(rig)
    headline = page.get_by_role("heading", level=1)
    await expect(headline).to_have_text("This page needs the admin key")
    for key, shown in (("wrong", "That key was refused"), ("open-sesame-1234", "All is well")):
        await expect(page.get_by_label("Admin key")).to_be_focused()
        await page.keyboard.type(f"{key}\n")
        await expect(page.locator("#verdict")).to_contain_text(shown)

    await expect(page.locator("tbody th button")).to_have_text(["c"])
    await page.get_by_role("button", name="Show 7 healthy replicas").click()
    await expect(page.locator("tbody th button")).to_have_text(list("abcdefgh"))
    await expect(page.locator(".incident").last).to_contain_text("a, b, c and 5 more")

    await page.route("**/admin/**", lambda route: route.abort())
    await next_poll(page)
    await expect(headline).to_have_text("Lost contact with the gateway")
    await expect(page.get_by_role("button", name="Drain a")).to_be_disabled()
    await page.unroute("**/admin/**")
    await next_poll(page)
    await expect(headline).to_have_text("All is well")


async def test_it_says_when_no_key_would_open_it(start, visit):
    page = await visit(await start("vllm", auth={"keys": {"team": "a-clients-key-1234"}}))
    await expect(page.locator("#verdict")).to_contain_text("Set auth.admin_key")


async def test_the_policy_allows_only_the_pages_own_script_and_style(rig):
    async with rig.http.get(f"{rig.url}/ui") as response:
        policy = dict(part.split(" ", 1) for part in response.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["connect-src"] == "'self'"
    assert all(re.fullmatch(r"'sha256-[\w+/=]+'", policy[kind]) for kind in ("script-src", "style-src"))
