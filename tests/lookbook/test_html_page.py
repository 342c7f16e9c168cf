"""Tests of a page with 1,000 entries, opened from disk in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from odpg_video.lookbook.html_page import render_page
from odpg_video.lookbook.manifest import LookbookManifest, ManifestEntry
from tests.support.command_runner import DANCE
from tests.support.fake_lookbook import write_solid_image

INJECTION_TEXT = "\"'></script><img src=x onerror=alert(1)>{{7*7}}"
OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs Chromium")


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    shutil.copy(DANCE, directory / "été #1.mp4")
    write_solid_image(directory / "poster.png", 200)
    for index in range(1000):
        (directory / f"{index}.png").symlink_to("poster.png")
    entries = [
        ManifestEntry(
            name=f"Look {index}" if index else INJECTION_TEXT,
            person=f"model {index % 5}" if index else INJECTION_TEXT,
            garment=f"garment {index // 10}",
            motion=("sway", "catwalk")[index // 5 % 2],
            video="été #1.mp4",
            poster=f"{index}.png",
            photos={"person": "poster.png"},
            **{"row": index, "width": 24, "height": 32, "seconds": 1, "bytes": 1, "is_named": True},
        )
        for index in range(1000)
    ]
    (directory / "index.html").write_text(render_page(LookbookManifest(title=INJECTION_TEXT, looks=entries, failed=[])))
    return directory


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=OFFLINE_ARGUMENTS)


def open_page(browser, site_directory, **device_options):
    """Open index.html; return the page, and lists that collect its request URLs and its script errors and dialogs."""
    page = browser.new_page(**device_options)
    request_urls = []
    error_events = []
    page.on("request", lambda request: request_urls.append(request.url))
    for event_name in ("pageerror", "dialog"):
        page.on(event_name, lambda payload: error_events.append(payload))
    page.goto((site_directory / "index.html").as_uri())
    return page, request_urls, error_events


def test_desktop_page_loads_lazily_filters_and_plays_on_hover(browser, site_directory):
    page, request_urls, error_events = open_page(browser, site_directory)
    assert page.title() == page.text_content("h1") == page.text_content("h2") == INJECTION_TEXT
    assert len(request_urls) < 150
    assert all(url.startswith(site_directory.as_uri()) and ".mp4" not in url for url in request_urls)

    page.hover(".stage >> nth=1")
    page.wait_for_function("document.querySelector('.showing video')?.currentTime > 0")
    page.hover("h1")
    expect(page.locator("video")).to_have_count(0)

    visible_cards = page.locator("article:not([hidden])")
    for role, choice, expected_count in [
        ("person", "model 3", 200),
        ("motion", "sway", 100),
        ("garment", "garment 7", 1),
    ]:
        page.select_option(f"[name={role}]", choice)
        expect(visible_cards).to_have_count(expected_count)
    expect(visible_cards.locator("h2")).to_have_text("Look 73")
    assert (
        visible_cards.locator("a[download]").evaluate("link => link.href") == (site_directory / "été #1.mp4").as_uri()
    )
    page.click("text=Show all")
    page.fill("[name=words]", "look 999")
    expect(page.locator("#count")).to_have_text("1 of 1000 looks")
    visible_cards.locator(".source").click()
    expect(page.locator("dialog img")).to_be_visible()
    assert not error_events


def test_mobile_page_fits_viewport_and_plays_on_tap(browser, site_directory):
    page, _, error_events = open_page(
        browser, site_directory, viewport={"width": 360, "height": 740}, is_mobile=True, has_touch=True
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for index in (0, 1):
        page.tap(f".stage >> nth={index}")
        expect(page.locator(".stage").nth(index)).to_contain_class("showing")
        expect(page.locator("video")).to_have_count(1)
    page.tap(".stage >> nth=1")
    expect(page.locator("video")).to_have_count(0)
    assert not error_events
