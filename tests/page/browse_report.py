"""Trains segment for a few steps on files and classes with awkward names, and reads its report in headless Chromium.

scripts/check-docs runs this with the path of the program, in a folder where it leaves screenshots.
"""

import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

from chromium import start_browser
from selenium.webdriver.common.by import By

SIDE = 48
CLASSES = ["</style><b>sky &amp; 'sea'", '"><img src=x onerror="ran()">']
# Every file has all of these in its name, so it does not matter which are held out.
STEM = "<img src=x onerror=ran()> &lt; '\" {} caf\u00e9 ".encode() + b"\xff " + b"long" * 20
SHOWN = STEM.decode(errors="backslashreplace")


def write_png(path: Path, rows: list[bytes]) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))


def write_discs(folder: Path) -> None:
    draw = random.Random(0)
    for number in range(15):
        left, top = draw.randrange(12, 36), draw.randrange(12, 36)
        mask = [bytes(255 * ((x - left) ** 2 + (y - top) ** 2 < 100) for x in range(SIDE)) for y in range(SIDE)]
        name = f"{os.fsdecode(STEM)}{number}.png"
        write_png(folder / "masks" / name, mask)
        write_png(folder / "images" / name, [bytes(v // 2 + draw.randrange(90) for v in row) for row in mask])


class Report(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        write_discs(folder)
        flags = ["--images", folder / "images", "--masks", folder / "masks", "--out", folder / "run"]
        flags += ["--steps", "6", "--validate-every", "2", "--names", "0=" + CLASSES[0], "--names", "255=" + CLASSES[1]]
        subprocess.run([sys.argv[1], "train", *flags], check=True, stdout=subprocess.DEVNULL)
        cls.metrics = json.loads((folder / "run/metrics.json").read_bytes())
        # Away from the run's other files, since it must need none of them.
        cls.page = Path(shutil.copy(folder / "run/report.html", "report.html")).resolve()

        cls.browser = start_browser()
        cls.addClassCleanup(cls.browser.quit)

    def setUp(self) -> None:
        self.resize(1280, 860)
        self.browser.get(self.page.as_uri())

    def tearDown(self) -> None:
        self.assertEqual(self.browser.get_log("browser"), [])

    def resize(self, width: int, height: int) -> None:
        # A window cannot be as narrow as a phone.
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def find(self, selector: str) -> list:
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector: str) -> list[str]:
        return [element.get_attribute("textContent") for element in self.find(selector)]

    def test_scores_are_those_of_the_metrics(self) -> None:
        self.assertEqual(self.texts("#summary b")[0], f"{self.metrics['mean_iou']:.3f}")
        self.assertEqual(self.texts("#classes td:nth-child(3)"), [f"{iou:.3f}" for iou in self.metrics["iou"]])
        self.assertEqual(len(self.find("#images tbody tr")), self.metrics["held_out_images"])
        for row in (1, 2):
            shares = [float(text.strip() or 0) for text in self.texts(f"#confusion tr:nth-child({row}) td")]
            self.assertAlmostEqual(sum(shares), 100, delta=0.11)

    def test_curves_mark_the_step_that_was_kept(self) -> None:
        self.assertEqual(len(self.find("#loss circle")), 6)
        self.assertEqual(len(self.find("#validation circle")), 3)
        self.assertRegex(self.texts(".kept")[0], "^kept: step [246]$")

    def test_overlays_cover_photographs_that_are_embedded_once(self) -> None:
        self.assertEqual(self.texts("#worst figcaption bdi")[0], self.texts("#images tbody bdi")[0])
        source = self.page.read_text(encoding="utf-8")
        for figure in self.find("figure"):
            panels = figure.find_elements(By.CSS_SELECTOR, ".photo")
            (photo,) = {panel.value_of_css_property("background-image") for panel in panels}
            self.assertEqual(source.count(photo.split('"')[1]), 1)
            for panel in panels[1:]:
                overlay = panel.find_element(By.TAG_NAME, "img")
                self.assertGreater(overlay.get_property("naturalWidth"), 0)
                self.assertEqual(overlay.rect, panel.rect)

    def test_names_stay_text(self) -> None:
        self.assertEqual(self.texts("#classes tbody th"), CLASSES)
        self.assertEqual(self.texts("#confusion thead bdi"), CLASSES)
        for name in self.texts("figcaption bdi, #images tbody th"):
            self.assertIn(SHOWN, name)
        self.assertEqual(self.find("script, link, [onerror], img:not([src^='data:']), bdi *"), [])

    def test_no_width_needs_sideways_scrolling(self) -> None:
        for width in (360, 1280):
            self.resize(width, 860)
            root = self.find("html")[0]
            self.assertLessEqual(root.get_property("scrollWidth"), width)
            self.resize(width, root.get_property("scrollHeight"))
            self.browser.save_screenshot(f"report-{width}.png")


unittest.main(argv=sys.argv[:1])
