"""Headless Chromium, and a user who has either a pointer or only a keyboard."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert driver, "Install chromium and its chromedriver."
    quiet = ["quic", "background-networking", "component-update", "sync", "gpu", "smooth-scrolling"]
    switches = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    switches += ["--window-size=1300,1300", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for switch in switches + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(switch)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class User:
    def __init__(self, browser, page, phone, keyboard):
        self.browser, self.page, self.phone, self.keyboard = browser, page, phone, keyboard
        width, height = (390, 800) if phone else (1280, 1100)
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=phone,
        )
        self.send("Emulation.setTouchEmulationEnabled", enabled=phone)
        self.send(
            "Browser.grantPermissions",
            permissions=["clipboardReadWrite", "clipboardSanitizedWrite"],
        )
        self.send("Browser.setDownloadBehavior", behavior="allow", downloadPath=os.getcwd())
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(page)
        self.script("localStorage.clear()")
        browser.refresh()

    def send(self, command, **arguments):
        return self.browser.execute_cdp_cmd(command, arguments)

    def script(self, text, *arguments):
        """Runs once the page has drawn what came before."""
        settled = "await new Promise((x) => requestAnimationFrame(() => setTimeout(x)));"
        return self.browser.execute_script(settled + text, *arguments)

    def until(self, condition):
        return WebDriverWait(self.browser, 10, 0.02).until(lambda _: condition())

    def all(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])]", selector)

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map((x) => x.textContent)",
            selector,
        )

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, node):
        for _ in range(60):
            ahead = "const x = document.activeElement; return x !== arguments[0] && "
            ahead += "(x.compareDocumentPosition(arguments[0]) & 4 ? 'on' : 'back')"
            if not (way := self.browser.execute_script(ahead, node)):
                return
            self.press(Keys.TAB) if way == "on" else ActionChains(self.browser).key_down(
                Keys.SHIFT
            ).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        raise AssertionError(f"The keyboard does not reach {node.get_attribute('outerHTML')}")

    def centre(self, node):
        text = "const [n] = arguments; n.scrollIntoView({block: 'center'});"
        text += "const [x] = n.getClientRects();"
        return self.script(text + "return [x.x + x.width / 2, x.y + x.height / 2]", node)

    def touch(self, *frames):
        """Each frame has the places of the fingers."""
        kinds = ["touchStart", *["touchMove"] * (len(frames) - 1), "touchEnd"]
        for kind, places in zip(kinds, [*frames, []], strict=True):
            points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(places)]
            self.send("Input.dispatchTouchEvent", type=kind, touchPoints=points)

    def use(self, selector):
        node = self.all(selector)[0]
        if self.keyboard:
            self.tab_to(node)
            self.press(Keys.SPACE if node.tag_name == "input" else Keys.ENTER)
        elif self.phone:
            self.touch([self.centre(node)])
        else:
            node.click()

    def write(self, selector, text):
        self.tab_to(self.all(selector)[0]) if self.keyboard else self.use(selector)
        self.press(text)

    def choose(self, selector, value):
        (node,) = self.all(selector)
        self.write(selector, value) if self.keyboard else Select(node).select_by_value(value)

    def assert_quiet(self):
        """No error, nothing fetched, and nothing wider than the screen."""
        assert self.browser.get_log("browser") == []
        events = [json.loads(x["message"])["message"] for x in self.browser.get_log("performance")]
        sent = {
            x["params"]["request"]["url"]
            for x in events
            if x["method"] == "Network.requestWillBeSent"
        }
        assert {url for url in sent if not url.startswith("data:")} == {self.page}
        assert self.script("return document.documentElement.scrollWidth") <= (
            390 if self.phone else 1280
        )
