"""The browser of the tests of pages."""

import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service


def start_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    # Chromium's sandbox cannot start as root. No name resolves, so nothing can be fetched.
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument("--" + flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
