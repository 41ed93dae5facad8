"""The report in headless Chromium."""

import json
import os
import shutil

import pytest
from messy import AWKWARD
from selenium import webdriver
from selenium.webdriver.common.by import By
from support import write

from instdisc_jax.data.decode import Photo


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert driver, "Install chromium and its chromedriver."
    quiet = ["quic", "background-networking", "component-update", "sync", "gpu"]
    switches = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    switches += ["--window-size=1300,1000", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for switch in switches + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(switch)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


def test_the_report_works_offline_and_shows_names_as_text(
    cli, browser, trained, pictures, tmp_path
):
    folder = shutil.copytree(pictures / "train/red", tmp_path / "photos")
    write(folder / AWKWARD, Photo((folder / "0.png").read_bytes()).pixels())
    (folder / "<i>empty.jpg").touch()
    cli("eval", trained)
    cli("report", trained, "--gallery=photos", "--out=report.html")
    page = (tmp_path / "report.html").as_uri()
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page)

    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    assert len(find("#map img")) == 16 and not find("#neighbors img")
    assert find("#curves svg path") and find("#outliers img") and find("#views img")
    assert browser.execute_script("return [...document.images].every(x => x.naturalWidth)")
    next(x for x in find("#map button") if x.get_attribute("title") == "0.png").click()
    captions = [caption.text.split("\n")[-1] for caption in find("#neighbors figcaption")]
    assert len(captions) == 11 and captions[:2] == ["0.png", AWKWARD]
    assert [caption.text for caption in find("#groups figcaption")] == ["0.png", AWKWARD]
    assert "<i>empty.jpg" in find("#unreadable")[0].text
    assert "kNN against fresh embeddings" in find("#evaluations")[0].text

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [
        x["params"]["request"]["url"] for x in events if x["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in sent if not url.startswith("data:")] == [page]
