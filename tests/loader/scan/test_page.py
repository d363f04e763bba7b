import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

from skillcell.base.finding import Finding
from skillcell.scan.page import page
from skillcell.scan.scanning import Result
from skillcell.trust.report import Report
from skillcell_protocol.messages.package import Capability

pytestmark = pytest.mark.slow

MARKUP = "</script><!--<img src=x onerror=\"document.title='ran'\"><b>$data"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def test_the_page_sorts_filters_and_opens(browser, cli, tree, tmp_path):
    def sources():
        return [each.text for each in select(browser, ".package .faint")]

    cli("scan", "--format", "html", "-o", tmp_path / "scan.html", cwd=tree)
    browser.get((tmp_path / "scan.html").as_uri())
    assert sources()[0] == "b"
    select(browser, "th")[0].click()
    assert sources() == ["b", "list.json", "a", "c"]
    Select(select(browser, "#verdict")[0]).select_by_visible_text("admissible")
    assert sources() == ["list.json", "a", "c"]
    select(browser, "#search")[0].send_keys("get.test")
    assert sources() == ["a"]
    select(browser, ".package")[0].click()
    assert "scripts/get.sh:1" in select(browser, ".detail")[0].text
    assert browser.get_log("browser") == []


def test_markup_in_every_field_stays_text(browser, tmp_path):
    def opened(text):
        descriptor = {"name": text, "requires": [text], "tools": [{"name": text}]}
        findings = [Finding(text, "error", text, text, text, 1, flag=text), Finding(text, text, text)]
        report = Report(text, text, text, text, descriptor, findings, text, [Capability(text, text, text, 1)])
        scan = SimpleNamespace(summary=lambda: text, skipped=[(text, text)], collisions={text: [text]})
        file = tmp_path / f"{len(text)}.html"
        file.write_text("".join(page([Result(report, ())], scan)))
        browser.get(file.as_uri())
        for each in select(browser, ".package, summary"):
            each.click()
        tags = browser.execute_script(
            "return [...document.querySelectorAll('*')].map((each) => each.tagName)"
        )
        assert browser.title == "skillcell scan"
        return Counter(tags), select(browser, "body")[0].text.count(text)

    tags, count = opened(MARKUP)
    assert count > 20
    assert tags == opened("harmless")[0]
