"""Uses the pages of Tape::to_html in headless Chromium, and draws the graphs of Tape::to_dot.

scripts/check-docs runs this in the folder that make_pages wrote, where it leaves screenshots.
"""

import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

from chromium import start_browser
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

MARKUP = '</script><img src=x onerror="ran=1"><!-- &amp; \\N " }'


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.browser = start_browser()
        cls.addClassCleanup(cls.browser.quit)

    def tearDown(self) -> None:
        self.assertEqual(self.browser.get_log("browser"), [])

    def open(self, name: str, width: int = 1280) -> None:
        self.browser.set_window_size(width, 860)
        self.browser.get(Path(name + ".html").resolve().as_uri())

    def find(self, selector: str) -> list:
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector: str) -> str:
        return self.find(selector)[0].text

    def tables(self, section: str) -> list[str]:
        return [" ".join(table.text.split()) for table in self.find(section + " table")]

    def press(self, *keys: str) -> None:
        webdriver.ActionChains(self.browser).send_keys(*keys).perform()

    def assert_current_row_is_in_view(self) -> None:
        row, graph = (
            self.browser.execute_script("return arguments[0].getBoundingClientRect()", self.find(selector)[0])
            for selector in (".row.now", "#graph")
        )
        self.assertTrue(graph["top"] <= row["top"] and row["bottom"] <= graph["bottom"] + 1)

    def test_keys_and_buttons_step_forward_and_then_in_reverse(self) -> None:
        self.open("fork")
        self.assertEqual(self.text("#phase"), "Forward pass: 1 of 5")
        self.press(Keys.LEFT, Keys.RIGHT)
        self.assertEqual(self.text("h2"), "%1 = square(%0)")
        self.assertEqual(self.tables("#value"), ["1 4 9 16"])
        self.assertIn("const Tensor squared = square(x);", self.text("#source .now"))
        self.assertIn("16 B of saved values", self.text("#memory"))
        self.browser.save_screenshot("fork-forward.png")

        for _ in range(4):
            self.find("#next")[0].click()
        self.assertEqual(self.text("#phase"), "Reverse sweep: 1 of 5")
        self.assertEqual(self.tables("#arriving"), ["1"])
        self.assertEqual(self.tables("#leaving"), ["1 1 1 1"])
        self.press(Keys.UP, Keys.RIGHT)
        self.assertEqual(self.tables("#leaving"), ["3 3 3 3"])
        self.assertEqual(self.text(".row .waiting"), "∇ 1 of 2")
        self.find("#back")[0].click()
        self.assertEqual(self.text("#phase"), "Reverse sweep: 2 of 5")

    def test_gradients_add_up_at_a_fork(self) -> None:
        self.open("fork")
        self.press(Keys.END, Keys.RIGHT)
        self.assertEqual(self.tables("#arriving"), ["3 3 3 3", "2 4 6 8", "5 7 9 11"])
        self.assertIn("0 B of saved values and 16 B of gradients", self.text("#memory"))
        self.browser.save_screenshot("fork-sum.png")
        self.find("#arriving a")[1].click()
        self.assertEqual(self.text("h2"), "%1 = square(%0)")

    def test_a_unet_can_be_crossed_by_module(self) -> None:
        self.open("unet")
        Select(self.find("#modules")[0]).select_by_visible_text("merge.0.0")
        self.assertIn("in merge.0.0 (Conv2d)", self.text("#detail"))
        self.press(Keys.PAGE_DOWN)
        self.assertIn("in merge.0.1 (BatchNorm2d)", self.text("#detail"))
        self.assert_current_row_is_in_view()
        self.browser.save_screenshot("unet-forward.png")

        self.press("l")
        self.assertIn("MiB of saved values", self.text("#memory"))
        Select(self.find("#modules")[0]).select_by_visible_text("down.3.5")  # Its output is a skip.
        self.assertIn("used 2 times", self.text("#arriving"))
        self.assertIn("norm", self.tables("#arriving")[2])
        self.assert_current_row_is_in_view()
        self.browser.save_screenshot("unet-skip.png")

    def test_a_narrow_window_needs_no_sideways_scrolling(self) -> None:
        self.open("unet", width=520)
        self.press("l", Keys.RIGHT)
        self.assertTrue(self.browser.execute_script("return document.body.scrollWidth <= innerWidth"))
        self.assert_current_row_is_in_view()
        self.browser.save_screenshot("unet-narrow.png")

    def test_a_long_tape_draws_only_what_is_in_view(self) -> None:
        self.open("long")
        self.press(Keys.END)
        self.assertIn("used 10001 times", self.text("#arriving"))
        self.assertLess(len(self.find("*")), 1000)
        self.press("l")
        self.assertEqual(self.text("h2"), "%20000 = sin(%19999)")
        self.assert_current_row_is_in_view()

    def test_names_stay_text(self) -> None:
        self.open("names")
        self.assertEqual(self.browser.title, MARKUP)
        seen = ""
        while self.find("#next")[0].is_enabled():
            seen += self.text("#detail")
            self.assertEqual(self.find("img, b"), [])
            self.press(Keys.RIGHT)
        for part in (f"parameter {MARKUP}.weight", f"= {MARKUP}(%3)", f"in {MARKUP} (Linear)", "<b>source</b>"):
            self.assertIn(part, seen)
        self.assertIsNone(self.browser.execute_script("return window.ran"))


class Graph(unittest.TestCase):
    def draw(self, name: str) -> list[str]:
        drawn = subprocess.run(["dot", "-Tsvg", name + ".dot"], capture_output=True, check=True)
        self.assertEqual(drawn.stderr, b"")
        Path(name + ".svg").write_bytes(drawn.stdout)
        return [node.text for node in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]

    def test_graphviz_draws_a_unet(self) -> None:
        self.assertEqual(self.draw("unet").count("1 (BatchNorm2d)"), 9)

    def test_names_stay_text(self) -> None:
        self.assertIn(f"{MARKUP} (Linear)", self.draw("names"))


unittest.main()
