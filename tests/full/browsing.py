"""A headless browser, and a user who has either a pointer or only a keyboard.

TEST_BROWSER=firefox chooses Firefox, with geckodriver, instead of Chromium.
"""

import contextlib
import csv
import io
import itertools
import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
DESKTOP, PHONE = (1280, 800), (390, 720)
_LOADS = itertools.count()


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert driver, "Install chromium and its chromedriver."
    quiet = ["quic", "background-networking", "component-update", "sync", "gpu", "smooth-scrolling"]
    switches = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    switches += ["--window-size=1300,1300", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for switch in switches + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(switch)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    clipboard = ["clipboardReadWrite", "clipboardSanitizedWrite"]
    browser.execute_cdp_cmd("Browser.grantPermissions", {"permissions": clipboard})
    saving = {"behavior": "allow", "downloadPath": str(downloads)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    return browser


def _firefox(downloads):
    options, driver = webdriver.FirefoxOptions(), shutil.which("geckodriver")
    assert driver, "Install Firefox and geckodriver."
    options.binary_location = shutil.which("firefox") or shutil.which("firefox-esr")
    options.add_argument("-headless")
    options.enable_bidi = True  # For a viewport narrower than a window can be.
    for name, value in {
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        "dom.events.testing.asyncClipboard": True,
    }.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


def start_browser(downloads):
    """Returns a browser that reaches no network, and saves files in that folder."""
    return (_firefox if FIREFOX else _chromium)(downloads)


def axe_source(folder):
    """Returns the accessibility checker's script, from npm."""
    command = ["npm", "pack", "--silent", "--prefer-offline", "axe-core@4.14.1"]
    name = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    with tarfile.open(folder / name.strip()) as archive:
        return archive.extractfile("package/axe.min.js").read().decode()


everyone = pytest.mark.parametrize("user", ["mouse", "keyboard", "phone"], indirect=True)


def actions(rows, *names):
    return [rows[name]["action"] for name in names]


def rows_in(text):
    return {row["id"]: row for row in csv.DictReader(io.StringIO(text))}


class User:
    _clock = 0.0  # The time that the last tap claimed, which may lie ahead.

    def __init__(self, browser, downloads, phone=False, keyboard=False):
        self.browser, self.downloads = browser, downloads
        self.phone, self.keyboard = phone, keyboard
        self.width, self.height = PHONE if phone else DESKTOP
        self._set_screen()

    def _set_screen(self):
        browser, phone, height = self.browser, self.phone, self.height
        if FIREFOX:
            viewport = {"width": self.width, "height": height}
            context = browser.current_window_handle
            browser.browsing_context.set_viewport(context=context, viewport=viewport)
        else:
            metrics = {
                "width": self.width,
                "height": height,
                "deviceScaleFactor": 1,
                "mobile": phone,
            }
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": phone})

    def open(self, page, address=""):
        """Loads the page anew."""
        self.browser.get(f"{Path(page).resolve().as_uri()}?{next(_LOADS)}#{address}")
        # Under load, the driver may return before the page is built.
        self.until(lambda: self.browser.find_elements("css selector", "#tabs a"))

    @contextlib.contextmanager
    def second_tab(self, page, address=""):
        """Yields the handles of both tabs, with the new one in front."""
        first = self.browser.current_window_handle
        self.browser.switch_to.new_window("tab")
        second = self.browser.current_window_handle
        try:
            self._set_screen()
            self.open(page, address)
            yield first, second
        finally:
            self.switch(second)
            left = self._stored()
            self.browser.close()
            self._enter(first, left)

    def switch(self, tab):
        self._enter(tab, self._stored())

    def _stored(self):
        return self.browser.execute_script(
            "return JSON.stringify(Object.entries(localStorage).sort())"
        )

    def _enter(self, tab, stored):
        """What one tab has stored takes a moment to reach another."""
        self.browser.switch_to.window(tab)
        self.until(lambda: self._stored() == stored)
        self.script("")

    def visit(self, address):
        self.script("location.hash = arguments[0]", address)

    def address(self):
        return {k: x[0] for k, x in parse_qs(self.script("return location.hash.slice(1)")).items()}

    def script(self, text, *arguments):
        """Runs once the page has drawn what came before."""
        settled = "await new Promise((x) => requestAnimationFrame(() => setTimeout(x)));"
        return self.browser.execute_script(
            f"return (async () => {{ {settled} {text} }})()", *arguments
        )

    def until(self, condition):
        return WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def all(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])]", selector)

    def texts(self, selector):
        text = "return [...document.querySelectorAll(arguments[0])].map((x) => x.textContent)"
        return self.script(text, selector)

    def text(self, selector):
        return self.texts(selector)[0]

    def find(self, target):
        """Returns the control that has this name, or else the first match of this selector."""
        text = """const [name] = arguments;
        const root = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
        return [...root.querySelectorAll("a, button, input")].find(
          (x) => (x.ariaLabel ?? (x.textContent || x.firstChild?.alt)) === name
        ) ?? (/^[.#[]/.test(name) ? root.querySelector(name) : null)"""
        node = self.script(text, target)
        assert node, f"The page has no {target}"
        return node

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, node):
        """Presses Tab, or Shift and Tab, until the node has the focus."""
        direction = """const x = document.activeElement, [node] = arguments;
        return x !== node && (x.compareDocumentPosition(node) & 4 ? "on" : "back")"""
        for _ in range(100):
            if not (way := self.browser.execute_script(direction, node)):
                return
            keys = ActionChains(self.browser)
            if way == "on":
                keys.send_keys(Keys.TAB).perform()
            else:
                keys.key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        raise AssertionError(f"The keyboard does not reach {node.get_attribute('outerHTML')}")

    def centre(self, node):
        text = """const [node] = arguments; node.scrollIntoView({block: "center"});
        const [x] = node.getClientRects(); return [x.x + x.width / 2, x.y + x.height / 2]"""
        return self.browser.execute_script(text, node)

    def point(self, *strokes):
        """Presses, moves and lifts the mouse, or fingers together. A stroke is a list of places."""
        kind = "touch" if self.phone else "mouse"
        actions = ActionBuilder(self.browser, PointerInput(kind, f"{kind}0"))
        others = (actions.add_pointer_input(kind, f"{kind}{n}") for n in range(1, len(strokes)))
        for pointer, places in zip([*actions.pointer_inputs, *others], strokes, strict=True):
            for number, (x, y) in enumerate(places):
                pointer.create_pointer_move(0, round(x), round(y), "viewport")
                if number == 0:
                    pointer.create_pointer_down(button=0)
            # Lifted on the move, it would start a fling, and the next tap would only stop that.
            pointer.create_pause(0.15)
            pointer.create_pointer_up(0)
        actions.perform()

    def tap(self, x, y, times=1):
        """Clicks or taps: a second after the last time, and then at intervals of 150 ms.

        Chromium's events carry those times, so that none is waited for, and load changes none.
        """
        if FIREFOX:
            ActionChains(self.browser).pause(0.6).perform()
            for _ in range(times):
                self.point([(x, y)])
            return
        User._clock = max(User._clock + 1, time.time())
        for count in range(1, times + 1):
            if self.phone:  # A finger never lands twice on one spot.
                points = [{"x": x + 3 * (count - 1), "y": y}]
                events = [{"type": "touchStart", "touchPoints": points}]
                events += [{"type": "touchEnd", "touchPoints": []}]
            else:
                press = {"x": x, "y": y, "button": "left", "clickCount": count}
                events = [press | {"type": kind} for kind in ("mousePressed", "mouseReleased")]
            for event in events:
                User._clock += 0.075
                command = f"Input.dispatch{'Touch' if self.phone else 'Mouse'}Event"
                self.browser.execute_cdp_cmd(command, event | {"timestamp": User._clock})

    def use(self, target, times=1):
        node = self.find(target)
        if self.keyboard:
            self.tab_to(node)
            self.press(Keys.SPACE if node.tag_name == "input" else Keys.ENTER)
        else:
            self.tap(*self.centre(node), times)

    def write(self, target, *keys):
        self.tab_to(self.find(target)) if self.keyboard else self.use(target)
        self.press(*keys)

    def choose(self, selector, value):
        if self.keyboard:
            self.write(selector, value)
        else:
            Select(self.find(selector)).select_by_value(value)

    def download(self, button="Download CSV"):
        """Moves the downloaded file to ./decisions.csv, and returns its rows by id."""
        self.use(button)
        self.downloaded = self.text("#message").partition(" has a row")[0]
        file = self.downloads / self.downloaded
        self.until(lambda: list(self.downloads.iterdir()) == [file] and file.stat().st_size)
        return rows_in(shutil.move(file, Path("decisions.csv")).read_text("utf-8-sig"))

    def rows(self):
        """Returns the rows that a download would have, which is much quicker."""
        text = """const {toCsv} = await import("page/csv.js");
        return toCsv((await import("page/data.js")).gallery).text()"""
        return rows_in(self.script(text))

    def actions(self, *names):
        return actions(self.rows(), *names)

    def outcome(self, name):
        """Returns what the page says of the group that holds this picture."""
        text = "return arguments[0].closest('li').querySelector('.outcome').textContent"
        return self.script(text, self.find(f"Keep {name}"))

    def load(self, file, *answers):
        """Gives the page a CSV and these answers to its questions, and returns what it says."""
        self.script("document.getElementById('message').textContent = ''")
        self.find("#file").send_keys(str(Path(file).resolve()))
        for answer in answers:
            self.until(lambda: self.all("#question[open]") or self.text("#message"))
            self.use(answer)
        said = self.until(lambda: self.all("#question[open]") or self.text("#message"))
        assert isinstance(said, str), self.text("#asked")
        return said

    def assert_quiet(self):
        """Nothing is wider than the screen, nothing was fetched, and Chromium logged no error."""
        assert self.script("return document.documentElement.scrollWidth") <= self.width
        assert self.script("return performance.getEntriesByType('resource')") == []
        assert FIREFOX or self.browser.get_log("browser") == []
