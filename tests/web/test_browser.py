"""The console in real Chromium, on a real daemon."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from tests.app.harness import TIMEOUT_SECONDS, DaemonProcess, LoopingChannel
from tests.benchmarks.sender import serve_channels
from vcdstream.media.synthetic import concatenate_clips, generate_clip, write_clip

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

TOKEN = "a-token-that-is-long-enough"
NAME = "<img src=x onerror=alert(1)> & co"
CLIENT = "=1+1 <script>alert(2)</script>"


@pytest.fixture
def page():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        yield page


def test_from_an_empty_library_to_a_report(page, cli, data_dir, tmp_path):
    advert = write_clip(generate_clip(1, 5), tmp_path / f"{NAME}.mp4")
    # MPEG-2, which no browser plays, with the advert in a corner.
    aired = concatenate_clips(
        generate_clip(2, 3),
        generate_clip(3, 5).overlay_inset(generate_clip(1, 5), 0.4, 0.1, 0.55),
        generate_clip(4, 30),
    )
    feed = write_clip(aired, tmp_path / "feed.ts", video="mpeg2video", audio="mp2")
    page_errors, requested_urls = [], []
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("dialog", lambda dialog: (page_errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requested_urls.append(request.url))
    click_button = lambda name: page.get_by_role("button", name=name).click()  # noqa: E731
    open_page = lambda name: page.locator("nav").get_by_text(name).click()  # noqa: E731

    with (
        DaemonProcess(data_dir, token=TOKEN, disk_floor_gb=0, timezone="UTC") as daemon,
        serve_channels({"tv": LoopingChannel(feed)}) as [source],
    ):
        page.goto(daemon.wait_until_ready().url)
        page.get_by_label("Access token").fill(TOKEN)
        click_button("Sign in")
        expect(page.get_by_text("No live sources")).to_be_visible()

        open_page("Library")
        expect(page.get_by_role("heading", name="The library is empty")).to_be_visible()
        page.locator("input[type=file]").set_input_files(advert)
        page.locator("tbody").get_by_text(NAME).click()
        click_button("Add a field")
        page.get_by_placeholder("Name").fill("client")
        page.get_by_placeholder("Value").fill(CLIENT)
        click_button("Save")
        expect(page.locator("tbody")).to_contain_text(CLIENT)

        open_page("Airings")
        expect(page.get_by_text("Nothing has aired yet")).to_be_visible()
        assert cli("sources", "add", source).returncode == 0
        page.locator("tbody tr").last.get_by_text(NAME).click()
        click_button("Play")
        offset = page.evaluate(MEASURE_PLAYBACK_OFFSET)
        assert offset == pytest.approx(0, abs=0.3)
        corner = page.locator("polygon").get_attribute("points").split()[0]
        assert [*map(float, corner.split(","))] == pytest.approx([0.4 * 320, 0.1 * 180], abs=8)
        id = page.url.partition("#")[2]

        def download_report_cells():
            open_page("Reports")
            page.get_by_label("From").fill(daemon.get_events("start")[0]["started_at"][:10])
            with page.expect_download() as download:
                click_button("Download CSV")
            with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
                return {cell for row in csv.reader(file) for cell in row}

        page.keyboard.press("r")
        expect(page.get_by_text("The same evidence will not alert again")).to_be_visible()
        cells = download_report_cells()
        assert "tv" in cells
        assert id not in cells

        page.goto(f"{daemon.url}/airings#{id}")
        expect(page.get_by_role("button", name="Undo")).to_be_visible()
        page.keyboard.press("u")
        expect(page.get_by_text("Undone")).to_be_visible()
        assert {id, NAME} <= download_report_cells()

        open_page("Sources")
        expect(page.locator("a.airing").last).to_have_attribute("href", re.compile(id))
        expect(page.locator(".screen img")).to_have_js_property("naturalWidth", 320)
        daemon.stop_and_verify()
        expect(page.get_by_text("The monitor does not answer")).to_be_visible()
    assert not page_errors
    assert all(url.removeprefix("blob:").startswith(daemon.url) for url in requested_urls)


# Resolves once both videos have played a second of the airing: their offset in seconds.
MEASURE_PLAYBACK_OFFSET = """async () => {
    const { evidence } = await (await fetch(`/api/v1/airings/${location.hash.slice(1)}`)).json();
    const [feed, reference] = document.querySelectorAll("video");
    while (feed.paused || reference.paused || reference.seeking || reference.currentTime < 1) {
        if (feed.ended) { feed.currentTime = evidence.start; feed.play(); }
        await new Promise((resolve) => setTimeout(resolve, 50));
    }
    return feed.currentTime - evidence.start - reference.currentTime;
}"""
