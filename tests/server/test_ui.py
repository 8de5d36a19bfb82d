"""The status page, in headless Chromium."""

import asyncio
import json
import re
import time
from contextlib import AsyncExitStack
from functools import partial

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from gateway.server.service import Reload
from gateway.simulator import Drop, Flood, HttpError, Loop, SimulatedEngine, Stall
from gateway.state.local import MAX_ENTRIES
from gateway.telemetry import Change
from tests.harness import PATIENCE_SECONDS, program, until

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<script>document.title = 'ran'</script><img src=x onerror=alert(1)>"
CUT_OFF = """[...document.querySelectorAll("main *")].filter((element) => {
    const [own, outer] = [element, element.parentElement].map((each) => each.getBoundingClientRect());
    return own.width && outer.width && (own.left < outer.left - 1 || own.right > outer.right + 1);
}).map((element) => element.outerHTML.slice(0, 80))"""

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


# Starting a browser costs more than most of these tests, so they share one, and so must share its event loop.
pytestmark = pytest.mark.asyncio(loop_scope="module")
fixture = partial(pytest_asyncio.fixture, loop_scope="module")


@fixture(scope="module")
async def browser():
    chromium = program("chromium-headless-shell")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        await browser.close()


@fixture()
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@fixture()
async def rig(start):
    return await start()


@fixture()
async def visit(browser):
    """Opens a rig's page, and fails the test on a script error, a broken policy or a request to anywhere else."""
    mishaps = []

    async def visit(rig, path="/ui", **options):
        page = await browser.new_page(**options)
        page.on("pageerror", mishaps.append)
        page.on("dialog", mishaps.append)
        page.on("console", lambda line: "Failed to load" in line.text or mishaps.append(line.text))
        page.on("request", lambda request: request.url.startswith(rig.url) or mishaps.append(request.url))
        await page.clock.install()
        await page.goto(rig.url + path)
        return page

    yield visit
    for context in browser.contexts:
        await context.close()
    assert mishaps == []


async def next_poll(page):
    await page.clock.fast_forward(1500)


def row(page, backend):
    return page.get_by_role("row").filter(has=page.get_by_role("button", name=backend, exact=True))


def bury_incidents(rig, number):
    for count in range(number):
        rig.service.telemetry.changed(Change.RESUMED, rig.backend("b").place, f"news {count}")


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
    await expect(page.get_by_role("button", name="Resume b")).to_be_enabled()
    await page.keyboard.press("Enter")
    await expect(row(page, "b")).to_contain_text("healthy")
    assert rig.backend("b").state == "healthy"


async def test_a_frozen_engine_is_not_answering_and_its_check_reports(start, visit):
    rig = await start(health={"interval": 0.05}, timeouts={"connect": 0.5})
    page = await visit(rig)
    rig.a.fail(Stall())
    stuck = asyncio.create_task(rig.ask())  # which is why it is not simply down
    await until(lambda: rig.a.running)
    rig.a.hung = True
    await expect(row(page, "a")).to_contain_text("not answering")
    await expect(row(page, "a")).not_to_contain_text("answers its probes")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Needs attention: a is not answering")
    await page.get_by_role("button", name="Check a").click()
    await expect(row(page, "a").locator(".note")).to_contain_text("failed its check: it did not answer")
    assert rig.backend("a").state == "healthy"
    stuck.cancel()


async def test_a_double_click_drains_and_a_drained_row_follows_its_engine(start, visit):
    rig = await start(health={"interval": 0.05})
    page = await visit(rig)
    await page.get_by_role("button", name="Drain a").hover()
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.get_by_role("button", name="Resume a")).to_be_enabled()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await expect(row(page, "a")).to_contain_text("its engine is up")

    await rig.a.stop()
    await expect(row(page, "a").locator(".badge")).to_have_text(["draining", "down"])
    await expect(row(page, "a")).to_contain_text("its engine refused the connection")
    await rig.a.start()
    await expect(row(page, "a")).to_contain_text(re.compile("draining.*its engine is up"))
    assert "resumed" not in [incident["kind"] for incident in await rig.incidents()]


async def test_each_check_stays_on_its_row_and_each_quarantine_has_its_own_evidence(rig, visit):
    page = await visit(rig)
    rig.a.fail(Flood(unit="?"), times=None)
    for name in "ab":
        await page.get_by_role("button", name=f"Check {name}").click()
    await expect(row(page, "a").locator("mark")).to_contain_text("????")
    bury_incidents(rig, MAX_ENTRIES)
    await next_poll(page)
    await expect(page.locator(".incident").first).to_contain_text(f"news {MAX_ENTRIES - 1}")
    await expect(row(page, "a").locator(".note")).to_contain_text("failed its check")
    await expect(row(page, "b").locator(".note")).to_contain_text("passed its check")
    await expect(row(page, "a").locator("mark")).to_contain_text("????")

    for fault, quarantined in ((None, False), (Flood(unit="#"), True), (None, False), (HttpError(500), True)):
        rig.a.heal()
        if fault:
            rig.a.fail(fault, times=None)
        await rig.send("POST", "/admin/backends/a/check")
        assert rig.quarantined("a") is quarantined
        await next_poll(page)
        await expect(row(page, "a").locator(".badge")).to_have_text("quarantined" if quarantined else "healthy")
        await expect(row(page, "a").locator("mark")).to_have_text([re.compile("^#+$")] * isinstance(fault, Flood))


async def test_an_open_record_outlasts_new_incidents_and_is_copied_by_keyboard(rig, visit):
    rig.a.fail(Drop(at=5))
    await rig.ask()
    (lost,) = await rig.incidents(backend="a", model="sim")
    page = await visit(rig, permissions=["clipboard-read", "clipboard-write"])
    item = page.locator(".incident").filter(has_text="dropped the connection")
    await item.get_by_role("button", name="Record").press("Enter")
    bury_incidents(rig, MAX_ENTRIES)
    await next_poll(page)
    await expect(page.locator(".incident").first).to_contain_text(f"news {MAX_ENTRIES - 1}")
    await page.keyboard.press("Tab")
    await expect(item.get_by_role("button", name="Copy")).to_be_focused()
    # The second time as over plain HTTP on a LAN, where there is no clipboard API.
    for setup in ("", "navigator.clipboard.writeText = undefined"):
        await page.evaluate(f"navigator.clipboard.writeText('').then(() => {{ {setup} }})")
        await page.keyboard.press("Enter")
        assert json.loads(await until(lambda: page.evaluate("navigator.clipboard.readText()"))) == lost
    await expect(item).to_contain_text("copied")


async def test_a_request_id_is_found_however_it_is_pasted_or_its_absence_is_explained(rig, visit):
    rig.a.fail(Drop(at=5))
    rescued, sound = [(await rig.ask()).headers["x-request-id"] for _ in range(2)]
    page = await visit(rig)
    await page.get_by_label("Backend", exact=True).select_option("b")
    listed, story, box = page.locator("#incidents"), page.locator(".request"), page.get_by_label("Request id")
    for pasted in (
        rescued,
        f" {rescued[:20]} ",
        f"request {rescued[:12]}…",
        f"Backend a failed. Request id: {rescued}.",
        f"x-request-id: {rescued}",
        f'"{rescued}"',
        f'"request_id": "{rescued}",',
        f"WARNING request request_id={rescued} route=/v1/messages",
    ):
        await box.fill(sound)
        await expect(listed).to_have_text("This request has no incidents.")
        await box.fill(pasted)
        await expect(listed.locator(".badge")).to_have_text(["rescue", "lost"])
    await expect(story.locator("li")).to_contain_text(["a lost after", "b sound after"])
    await box.fill(rescued[:6])
    await expect(listed).to_contain_text(re.compile("no record of the request.*Give all of it, or its first 12"))
    await box.fill("")
    await expect(listed.locator(".badge")).to_have_text(["rescue", "healthy"])
    await expect(story).to_have_count(0)


async def test_a_sound_request_has_a_story_and_never_that_of_one_whose_id_begins_alike(start, visit):
    rig = await start("vllm")
    page = await visit(rig)
    for stem in ("nightly-eval-1", "nightly-ev-1"):
        rig.a.fail(Drop(at=5), when=lambda body: "user" in body)
        await rig.ask(user="someone", headers={"x-request-id": f"{stem}7"})
        await page.get_by_label("Request id").fill(stem)
        await expect(page.locator("#incidents")).to_contain_text(f"no record of the request '{stem}'")
        got = await rig.ask(headers={"x-request-id": stem})
        await next_poll(page)
        await expect(page.locator(".request")).to_contain_text(f"{stem} answered whole")
        await expect(page.locator("#incidents")).to_have_text("This request has no incidents.")
    facts = page.locator(".request dl div")
    await expect(facts.filter(has_text="Completion tokens").locator("dd")).to_have_text(
        str(got.usage["completion_tokens"])
    )
    await expect(facts.filter(has_text="Prompt tokens").locator("dd")).to_have_text(str(got.usage["prompt_tokens"]))


async def test_the_history_gives_a_day_and_a_month_at_a_glance_on_a_phone(start, visit):
    rig = await start(SimulatedEngine("vllm", tokens_per_second=1000))
    await rig.ask(stream=True, limit=30)
    rig.a.fail(Drop(at=5), times=None, when=lambda body: "user" in body)
    assert (await rig.ask(user="someone")).status == 502
    rig.a.fail(Flood(), times=None)
    await rig.send("POST", "/admin/backends/a/check")
    page = await visit(rig, viewport={"width": 320, "height": 700})
    history = page.locator("#history")
    for span, step in (("Last month", "a day"), ("Last day", "in 30 min")):
        await page.get_by_role("button", name=span).click()
        await expect(history.locator("figcaption").first).to_contain_text(step)
        await expect(history.locator(".card-head")).to_contain_text(
            re.compile(r"1 of 2 answers not whole.*1 quarantine")
        )
        await expect(history.get_by_role("img", name="failed 1, flawed 0, rescued 0, whole at once 1")).to_be_visible()
        await expect(history.get_by_role("img", name="Tokens by key: anonymous")).to_be_visible()
        await expect(history.locator("rect.failed")).to_have_count(1)
        await expect(history.locator("line.speed")).to_have_count(1)
        await expect(history.locator("text.event")).to_have_text(["◆", "◆"])
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320
    await expect(page.locator(".incident").filter(has_text="quarantined").locator("mark")).to_contain_text("!" * 8)


async def test_a_note_goes_when_it_stops_being_true(start, visit):
    rig = await start(health={"interval": 0.05})
    page = await visit(rig)
    note = row(page, "a").locator(".note")

    async def leaves(action, words):
        await page.get_by_role("button", name=f"{action} a").click()
        await expect(note).to_contain_text(words)

    await leaves("Check", "passed its check")
    rig.a.fail(Flood(), times=None)
    await rig.send("POST", "/admin/backends/a/check")
    await expect(note).to_have_count(0)

    await leaves("Check", "failed its check")
    rig.a.heal()
    await rig.send("POST", "/admin/backends/a/check")
    await expect(note).to_have_count(0)

    await page.route("**/drain", lambda route: route.abort())
    await leaves("Drain", "could not drain")
    await rig.send("POST", "/admin/backends/a/drain")
    await expect(note).to_have_count(0)


async def test_enter_twice_drains_once(rig, visit):
    page = await visit(rig)
    await page.get_by_role("button", name="Drain a").focus()
    await page.clock.pause_at(time.time() + 60)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("button", name="Resume a")).to_be_focused()
    await page.clock.run_for(150)
    await page.keyboard.press("Enter")
    await page.clock.resume()
    await expect(page.get_by_role("button", name="Resume a")).to_be_enabled()
    assert "resumed" not in [incident["kind"] for incident in await rig.incidents()]


async def test_restart_asks_first_and_the_page_says_what_is_done_and_who_waits(start, visit, tmp_path):
    ran, release = tmp_path / "ran", tmp_path / "release"
    command = ["sh", "-c", f"touch {ran}; until test -e {release}; do sleep 0.05; done"]
    rig = await start("vllm", SimulatedEngine("vllm", ["other"]), backends={"a": {"restart": command}})
    page = await visit(rig)
    await page.get_by_role("button", name="Restart a").press("Enter")
    await expect(page.get_by_role("dialog", name="Restart a?")).to_be_visible()
    await expect(page.get_by_role("button", name="Restart b")).to_have_count(0)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_be_hidden()
    assert (await rig.get("/admin/status"))["backends"][0]["cure"]["doing"] is None

    await page.get_by_role("button", name="Restart a").click()
    await page.get_by_role("dialog").get_by_role("button", name="Restart").click()
    await until(ran.exists)
    waiting = asyncio.create_task(rig.ask())
    await expect(row(page, "a").locator(".cure")).to_contain_text("restart")
    await expect(page.locator(".waiters")).to_contain_text("Waiting: anonymous with 1 request, for")
    release.touch()
    assert (await waiting).status == 200
    await expect(page.locator(".incident .badge").filter(has_text="restarted")).to_have_count(1)
    await expect(page.locator(".waiters, .cure")).to_have_count(0)


async def test_a_change_that_two_gateways_saw_names_each_backend_once(rig, visit):
    for incident in await rig.incidents():
        rig.service.state.write_entry(incident | {"id": f"{incident['id']}-again", "gateway": "another"})
    page = await visit(rig)
    await expect(page.locator(".incident b")).to_have_text("a, b")


async def test_it_shows_what_clients_got_and_who_used_what(start, visit):
    rig = await start("vllm", auth={"keys": {"ann": "anns-secret-key-1"}, "admin_key": "open-sesame-1234"})
    headers = {"x-api-key": "anns-secret-key-1"}
    rig.a.fail(Drop(at=5))
    answers = [await rig.ask(headers=headers) for _ in range(3)]
    rig.a.fail(Drop(at=5), times=None, when=lambda body: "user" in body)
    for _ in range(9):
        assert (await rig.ask(headers=headers, user="ann")).status == 502
    page = await visit(rig)
    await page.get_by_label("Admin key").fill("open-sesame-1234")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_contain_text(
        "sim fails 100% of its requests (9 of the last 9): Backend a dropped the connection"
    )
    await expect(page.locator(".results")).to_contain_text("2 whole at once · 1 rescued · 9 failed")
    tokens = [str(sum(got.usage[kind] for got in answers)) for kind in ("prompt_tokens", "completion_tokens")]
    await expect(page.locator("#usage tbody tr > *")).to_have_text(["ann", "sim", "12", *tokens])
    async with page.expect_download() as download:
        await page.get_by_role("button", name="as CSV").click()
    assert '"ann","sim",12' in (await (await download.value).path()).read_text()


async def test_output_names_and_errors_stay_text_and_fit_a_phone(start, visit):
    model = f"<b>{'long' * 30}</b>"
    rig = await start(SimulatedEngine("vllm", [model]))
    rig.a.fail(Loop(at=5, sentence=f" Then he typed {MARKUP} \u202e once more."))
    await rig.ask(model=model, headers={"x-request-id": "<i>id</i>"})
    rig.service.last_reload = Reload(0, MARKUP)
    page = await visit(rig, "/ui/", viewport={"width": 320, "height": 700}, color_scheme="dark")
    mark = page.locator(".incident mark")
    await expect(mark).to_contain_text("<script>")
    await expect(mark).to_contain_text(r"\u{202e}")
    await expect(page.get_by_role("heading", name=model)).to_be_visible()
    await expect(page.locator("#verdict pre")).to_have_text(MARKUP)
    await expect(page.locator("main script, main img, main i, h2 b")).to_have_count(0)
    await expect(page).to_have_title("Needs attention: the config file was refused · llm-gateway")
    await page.get_by_role("button", name="Record").first.click()
    await page.get_by_role("button", name="Drain a").click()
    await expect(page.get_by_role("button", name="Resume a")).to_be_enabled()
    await page.get_by_role("button", name="Check a").click()
    await expect(row(page, "a")).to_contain_text(re.compile("draining.*passed its check"))
    assert (await page.get_by_role("button", name="Record").first.bounding_box())["height"] >= 40
    assert await page.evaluate(CUT_OFF) == []
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320


async def test_it_asks_for_the_key_folds_a_long_list_and_says_when_it_has_lost_the_gateway(start, visit):
    rig = await start(*["vllm"] * 8, auth={"admin_key": "open-sesame-1234"})
    rig.service.roster.set_draining(rig.backend("c"), True)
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

    await page.locator(".incident").last.scroll_into_view_if_needed()
    await expect(headline).not_to_be_in_viewport()
    await page.route("**/admin/**", lambda route: route.abort())
    await next_poll(page)
    await expect(headline).to_have_text("Lost contact with the gateway")
    await expect(headline).to_be_in_viewport()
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
    assert policy["script-src"] == policy["style-src"] == "'self'"


@pytest.mark.parametrize(("name", "status"), [("main.js", 200), ("page.css", 200), ("__init__.py", 404)])
async def test_only_the_pages_own_files_are_served_and_none_is_kept_stale(rig, name, status):
    async with rig.http.get(f"{rig.url}/ui/{name}") as response:
        assert response.status == status
        assert status == 404 or response.headers["cache-control"] == "no-cache"
