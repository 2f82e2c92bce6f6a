"""Real clients and a real browser against `nmt serve`. Every client is pointed at the test's own server."""

import http.client
import json
import re
import shlex
import shutil
import signal
import socket
import sys
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import deep_translator
import deepl
import pytest
import requests
from helpers import NMT, ROOT, start, toy_pairs, wait_until, write_lines
from hypothesis import given
from hypothesis import strategies as st
from libretranslatepy import LibreTranslateAPI
from selenium.webdriver import Keys

import tickmt
from tickmt.server.access import Access
from tickmt.server.fields import Fields
from tickmt.server.settings import ServerSettings

KEY = "the-key-of-the-tests"
LINES = toy_pairs(12, 5)[0]
TEXT = f"{LINES[0]}\n\n  {LINES[1]} fünf & +"
PAGE = f"<p class=a>{LINES[2]} <b>{LINES[3]}</b> &lt;</p><script>one()</script>"
LONG_TEXT = "\n".join(toy_pairs(1000, 6)[0])
MARKUP = "<img src=x onerror=alert(1)>"
SUBWORDS = ROOT / "tests/fixtures/package-1/ctranslate2"  # Unlike a model of words, this one has the text handling.


class Server:
    def __init__(self, process):
        self.process = process
        self.log = ""
        while not (address := re.search(r"Serving at (\S+:(\d+))", self.log)):
            line = process.stderr.readline()
            assert line, self.log
            self.log += line
        self.url = address[1]
        self.port = int(address[2])

    def translate(self, text, headers=None, **fields):
        fields = {"q": text, "source": "en", "target": "de", "api_key": KEY} | fields
        return requests.post(f"{self.url}/translate", json=fields, headers=headers, timeout=60)

    def wait_for_open_requests(self, count):
        wait_until(lambda: requests.get(f"{self.url}/health").json()["open_requests"] == count, self.process)

    def begin(self, text):
        """Sends a request, and returns the connection without reading the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps({"q": text, "target": "de", "api_key": KEY})
        connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
        return connection


@contextmanager
def serving(*command, **options):
    with start(list(map(str, command)), **options) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "export"
    tickmt.export(trained, folder, "ctranslate2")
    write_lines(folder.with_name("keys"), ["another-key", "", KEY])
    return folder


@pytest.fixture(scope="module")
def server(export):
    """One model under two pairs of languages, and the model of subwords as if it were from French."""
    flags = ["--port", 0, "--api-key-file", export.with_name("keys"), "--max-request-mb", 1]
    flags += ["--allow-host", "mt.example", "--allow-origin", "https://app.example"]
    for folder, source, target in ((export, "en", "de"), (export, "en", "pt-BR"), (SUBWORDS, "fr", "pt-BR")):
        flags += ["--folder", folder, "--src-lang", source, "--dst-lang", target]
    with serving(*NMT, "serve", *flags) as server:
        yield server
        server.process.terminate()
        assert server.process.stderr.read() == ""  # No request of any test has left a trace, let alone its text.


@pytest.fixture
def translated(nmt, export, tmp_path):
    """Returns what `nmt translate` gives for a file of that text."""

    def translated(text, name="text.txt", folder=export):
        (tmp_path / name).write_bytes(text.encode())
        status, output, log = nmt("translate", "--folder", folder, "--input", tmp_path / name)
        assert status == 0 and output != text, log
        return output.removesuffix("\n")

    return translated


def test_deepls_client(server, translated):
    client = deepl.DeepLClient(KEY, server_url=server.url)
    results = client.translate_text([TEXT, LINES[4]], target_lang="DE")
    assert [result.text for result in results] == [translated(TEXT), translated(LINES[4])]
    assert (results[0].detected_source_lang, results[0].billed_characters) == ("EN", len(TEXT))
    pages = client.translate_text([PAGE, "<i>one", PAGE], source_lang="EN", target_lang="PT-BR", tag_handling="html")
    assert [page.text for page in pages] == [translated(text, "a.html") for text in (PAGE, "<i>one", PAGE)]
    assert [language.code for language in client.get_source_languages()] == ["EN", "FR"]
    assert [language.name for language in client.get_target_languages()] == ["German", "Portuguese (BR)"]
    assert client.get_usage().character.count >= len(TEXT)
    refusals = {
        "one of en, fr": {"target_lang": "PT-BR"},
        "no model translates": {"target_lang": "PT-PT"},
        "formality": {"target_lang": "DE", "formality": "more"},
        "ignore_tags": {"target_lang": "DE", "tag_handling": "xml", "ignore_tags": "x"},
    }
    for message, options in refusals.items():
        with pytest.raises(deepl.DeepLException, match=message):
            client.translate_text("one <x>two</x>", **options)
    kept = client.translate_text('one <x id="1"></x>', **refusals["ignore_tags"])
    assert kept.text.endswith('<x id="1"></x>')
    with pytest.raises(deepl.AuthorizationException):
        deepl.DeepLClient("wrong", server_url=server.url).translate_text("one", target_lang="DE")


def test_libretranslates_client(server, translated):
    client = LibreTranslateAPI(server.url, KEY)
    assert client.translate(TEXT, "en", "de") == client.translate(TEXT, "auto", "de") == translated(TEXT)
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["de", "pt-BR"]}
    with pytest.raises(urllib.error.HTTPError, match="403"):
        LibreTranslateAPI(server.url).translate(TEXT, "en", "de")
    with pytest.raises(urllib.error.HTTPError, match="413"):  # This client sends all before it reads.
        client.translate("one " * 3_000_000, "en", "de")


def test_deep_translators_clients(server, translated, monkeypatch):
    monkeypatch.setitem(deep_translator.constants.BASE_URLS, "DEEPL_FREE", server.url + "/{version}/")
    for client in (
        deep_translator.LibreTranslator("en", "de", KEY, custom_url=f"{server.url}/"),
        deep_translator.DeeplTranslator("en", "de", KEY, use_free_api=True),
    ):
        assert client._base_url.startswith(server.url)
        assert client.translate_batch([TEXT, LINES[4]]) == [translated(TEXT), translated(LINES[4])]


def test_the_languages_choose_the_model_and_its_text_is_handled_as_by_the_command(server, translated):
    text = f"ONE TWO THREE. Four <b>five</b> jo@example.org six!\r\n{LINES[0]} %s 🙂"
    client = deepl.DeepLClient(KEY, server_url=server.url)
    result = client.translate_text(text, source_lang="FR", target_lang="PT-BR").text
    assert result == translated(text, folder=SUBWORDS) != translated(text)
    assert all(span in result for span in ("<b>", "jo@example.org", "%s", "🙂"))


def test_concurrent_requests_each_get_their_own_answer(server, translated):
    with ThreadPoolExecutor(12) as pool:
        answers = [response.json()["translatedText"] for response in pool.map(server.translate, LINES * 4)]
    assert answers == translated("\n".join(LINES)).split("\n") * 4


def test_lists_alternatives_forms_and_documents(server, translated):
    answer = server.translate([TEXT, ""], source="auto", alternatives=2).json()
    assert answer["translatedText"] == [translated(TEXT), ""]
    assert len({translated(TEXT), *answer["alternatives"][0]}) == 3 and answer["alternatives"][1] == []
    assert answer["detectedLanguage"][1]["language"] == "en"
    parts = {name: (None, value) for name, value in {"q": TEXT, "target": "de", "api_key": KEY}.items()}
    assert requests.post(f"{server.url}/translate", files=parts).json()["translatedText"] == translated(TEXT)
    declared = server.translate('<meta charset="latin-1"><p title="ü">five five five', format="html")
    assert '"ü">fünf' in declared.json()["translatedText"]
    assert requests.post(f"{server.url}/languages").json() == requests.get(f"{server.url}/languages").json()
    listing = requests.get(f"{server.url}/v2/languages", {"type": "target", "auth_key": KEY}).json()
    assert listing[0] == {"language": "DE", "name": "German", "supports_formality": False}
    for name, text in {"a.html": PAGE, "a.txt": TEXT, "a.po": f'msgid "{LINES[0]}"\nmsgstr ""\n'}.items():
        query = {"name": name, "target": "de", "api_key": KEY}
        response = requests.post(f"{server.url}/document", text.encode(), params=query)
        assert response.content.decode().removesuffix("\n") == translated(text, name)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        *(({"q": value}, 400) for value in (None, 3, [["a"]], "\ud800")),
        *(({"q": value}, 413) for value in ("a" * 100_001, [""] * 10_001, "\n" * 200_001)),
        ({"q": "a\0", "format": "html"}, 400),
        ({"target": "fr"}, 400),
        ({"source": "<b>"}, 400),
        ({"format": "pdf"}, 400),
        ({"alternatives": -1}, 400),
        ({"api_key": "ü"}, 403),
    ],
)
def test_a_bad_request_gets_a_message(server, fields, status):
    response = server.translate("one", **fields)
    assert (response.status_code, bool(response.json()["error"])) == (status, True)


def test_limits_hold_without_a_content_length_and_for_the_query_string(server):
    chunks = (b"a" * 100_000 for _ in range(20))
    assert requests.post(f"{server.url}/translate", chunks).status_code == 413
    assert requests.post(f"{server.url}/translate", params={"q": "a" * 70_000}).status_code == 413
    assert requests.get(f"{server.url}/translate").status_code == 405


@given(
    st.sampled_from(["application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=b", ""]),
    st.lists(
        st.sampled_from([b"--b\r\n", b"\r\n--b--", b'Content-Disposition: form-data; name="q"', b"; filename=a"])
        | st.sampled_from([b"\r\n\r\n", b'{"q":', b"[", b"]", b"}", b'"', b"q=", b"&", b"%ff", b"\xff", b"\\ud800"])
    ),
)
def test_any_body_gives_text_or_a_refusal(content_type, pieces):
    with suppress(tickmt.UsageError):
        assert "".join(Fields(b"", content_type, b"".join(pieces)).texts("q")).encode().count(b"\xff") == 0


def test_foreign_hosts_and_origins_are_refused(server):
    foreign = [{"Host": name} for name in ("evil.example", "localhost.evil.example", "a@localhost", "192.0.2.1")]
    foreign += [{"Origin": origin} for origin in ("https://evil.example", "null", "http://127.0.0.1:1")]
    for headers in [*foreign, {"Sec-Fetch-Site": "cross-site"}]:
        assert server.translate("one", headers).status_code == 403, headers
    for headers in ({"Host": "MT.example:80"}, {"Host": "[::1]:5000"}, {"Origin": server.url}):
        assert server.translate("one", headers).ok, headers
    allowed = server.translate("one", {"Origin": "https://app.example"})
    assert allowed.ok and allowed.headers["Access-Control-Allow-Origin"] == "https://app.example"


def test_a_public_server_goes_by_any_address_but_by_no_foreign_name(export):
    access = Access(ServerSettings(folder=["a"], api_key_file=str(export.with_name("keys"))), is_loopback=False)
    access.check_caller({"host": "192.0.2.1:5000"}, "/")
    with pytest.raises(tickmt.UsageError, match="--allow-host"):
        access.check_caller({"host": "evil.example"}, "/")


def test_mistakes_in_the_flags_are_refused(nmt, export, server, tmp_path):
    mistakes = {
        "give --api-key-file": ["--host", "0.0.0.0"],
        "holds no key": ["--api-key-file", write_lines(tmp_path / "keys", [""])],
        "already in use": ["--port", server.port],
        "as an earlier --folder": ["--folder", export],
        "once for each --folder": ["--src-lang", "en", "--src-lang", "de"],
        "unknown setting": ["--sample"],
    }
    for message, flags in mistakes.items():
        status, _, log = nmt("serve", "--folder", export, "--port", 0, *flags)
        assert status == 2 and message in log


def test_a_full_queue_slow_and_gone_clients_and_sigterm(export, translated):
    flags = ["--folder", export, "--port", 0, "--max-queue", 1, "--client-timeout", 2]
    with serving(*NMT, "serve", *flags) as server:
        slow = [socket.create_connection(("127.0.0.1", server.port), timeout=60) for _ in range(3)]
        slow[1].sendall(b"POST /translate HTTP/1.1\r\nHo")
        slow[2].sendall(b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nq=")
        gone = server.begin("\n".join(toy_pairs(50_000, 7)[0]))
        server.wait_for_open_requests(1)
        refused = server.translate("one")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        gone.close()
        server.wait_for_open_requests(0)
        for connection in slow:
            with connection, suppress(ConnectionResetError):
                assert connection.recv(1) == b""
        last = server.begin(LONG_TEXT)
        server.wait_for_open_requests(1)
        server.process.send_signal(signal.SIGTERM)
        answer = json.load(last.getresponse())["translatedText"].split("\n")
        assert (len(answer), answer[0]) == (1000, translated(LONG_TEXT.partition("\n")[0]))
        assert (server.process.wait(60), server.process.stderr.read()) == (0, "")


def test_the_manuals_examples_with_a_model_that_knows_no_languages(example, export, tmp_path, capsys):
    config = shutil.copytree(export, tmp_path / "runs/ende") / "config.yaml"
    config.write_text(re.sub(r"(?m)^(src|dst)-lang:.*\n", "", config.read_text()))
    command = shlex.split(example("serving.md", "# then open"), comments=True)
    with serving(*NMT, *command[1:], "--port", 0, cwd=tmp_path) as server:
        assert "does not know its languages" in server.log
        assert requests.get(f"{server.url}/languages").json()[0]["code"] == "und"
        exec(example("serving.md", "import deepl").replace("http://127.0.0.1:5000", server.url), {})
    first, second = capsys.readouterr().out.splitlines()
    assert first == second != ""


@pytest.mark.slow
def test_python_serves_a_run_folder_through_tensorflow(trained):
    program = f"import logging, tickmt; logging.basicConfig(level='INFO'); tickmt.serve({str(trained)!r}, port=0)"
    with serving(sys.executable, "-c", program) as server:
        answer = server.translate(LINES[0], alternatives=1).json()
    assert [answer["translatedText"]] == tickmt.Translator(trained).translate(LINES[:1]) != answer["alternatives"]
    assert len(answer["alternatives"]) == 1


@pytest.mark.slow
def test_the_page_in_chromium(chromium, server, translated, tmp_path):
    def text_of(name):
        return chromium.find_element("id", name).get_property("textContent")

    def wait_for(condition):
        wait_until(condition, server.process, timeout=60, pause=0.1)

    chromium.get(server.url)
    chromium.find_element("id", "key").send_keys(KEY, "\t")
    chromium.switch_to.active_element.send_keys(LINES[0])
    expected = translated(LINES[0])
    wait_for(lambda: text_of("translation") == expected)
    assert len(chromium.find_elements("css selector", "#alternatives li")) == 3

    chromium.switch_to.active_element.send_keys(f" {MARKUP}")
    chromium.find_element("id", "languages").send_keys("French")
    expected = translated(f"{LINES[0]} {MARKUP}", folder=SUBWORDS)
    wait_for(lambda: text_of("translation") == expected)
    assert MARKUP in expected and MARKUP in text_of("alternatives")
    assert chromium.find_elements("css selector", "img") == []
    chromium.find_element("id", "languages").send_keys(Keys.HOME)

    chromium.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    drop = """const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([arguments[0]], arguments[1]));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));"""
    chromium.execute_script(drop, PAGE, f"{MARKUP}.html")
    wait_for(lambda: text_of("document-status") == f"Save {MARKUP}.de.html")
    chromium.find_element("id", "file").send_keys(str(write_lines(tmp_path / "page.html", [PAGE])))
    wait_for(lambda: text_of("document-status") == "Save page.de.html")
    chromium.find_element("css selector", "#document-status a").send_keys("\n")
    saved = tmp_path / "page.de.html"
    expected = translated(PAGE, "a.html") + "\n"
    wait_for(lambda: saved.exists() and saved.read_text() == expected)

    for width in (360, 1280):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
        chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        assert chromium.execute_script("return document.documentElement.scrollWidth") <= width
    loaded = chromium.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(address.startswith(f"{server.url}/") for address in loaded)
    assert chromium.find_elements("css selector", "img") == []
    assert [entry for entry in chromium.get_log("browser") if entry["level"] != "DEBUG"] == []
