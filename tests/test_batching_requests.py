"""The server's queues, around a function that can be held up."""

import asyncio
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tickmt.console import log, muted_log
from tickmt.server.batching import Batcher, Client
from tickmt.server.refusal import Abandoned, log_failure

DOCUMENT = [f"hold line {number} of a long document" for number in range(100)]


class Shouter:
    """Stands for a model. A batch with the word "hold" waits for `release`, and one with "bad" fails."""

    def __init__(self):
        self.batches = []
        self.holding = threading.Event()
        self.release = threading.Event()

    def __call__(self, lines):
        self.batches.append(lines)
        if any("hold" in line for line in lines):
            self.holding.set()
            assert self.release.wait(60)
        if "bad" in lines:
            raise ValueError("private words")
        return [line.upper() for line in lines]


def play(scene):
    """Runs `scene(model, ask)`, where `ask(lines)` returns a request's task and its client."""
    model = Shouter()
    batcher = Batcher(model, batch_size=8, lanes=1)

    def ask(lines):
        client = Client(asyncio.get_running_loop().create_future())
        return asyncio.ensure_future(batcher.results(lines, client)), client

    try:
        asyncio.run(asyncio.wait_for(scene(model, ask), 60))
    finally:
        model.release.set()
        batcher.close()
    return model.batches


def test_requests_that_wait_share_a_batch_and_a_bad_one_fails_alone():
    async def scene(model, ask):
        tasks = [ask(lines)[0] for lines in (["a", "bb", "a"], ["bad", "c"], ["d"])]
        first, second, third = await asyncio.gather(*tasks, return_exceptions=True)
        assert (first, type(second), third) == (["A", "BB", "A"], ValueError, ["D"])

    assert sorted(play(scene)[0]) == ["a", "bad", "bb", "c", "d"]


def test_a_short_request_passes_a_document_and_a_page_takes_turns_with_it():
    async def scene(model, ask):
        document, _ = ask(DOCUMENT)
        await asyncio.to_thread(model.holding.wait)
        assert await ask(["short"])[0] == ["SHORT"]
        page, _ = ask(["x" * 2000])
        await asyncio.sleep(0)
        model.release.set()
        assert await document == [line.upper() for line in DOCUMENT]
        assert await page == ["X" * 2000]

    assert "x" * 2000 in play(scene)[2]


def test_the_rest_of_an_abandoned_request_is_dropped():
    async def scene(model, ask):
        document, client = ask(DOCUMENT)
        await asyncio.to_thread(model.holding.wait)
        client.departure.set_result(None)
        with pytest.raises(Abandoned):
            await document
        model.release.set()
        assert await ask(["x" * 2000])[0] == ["X" * 2000]

    assert list(map(len, play(scene))) == [8, 1]


def test_an_abandoned_request_is_freed_without_the_garbage_collector():
    class Lines(list):
        """Unlike a plain list, it can have a weak reference."""

    async def scene(model, ask):
        lines = Lines(DOCUMENT)
        reference = weakref.ref(lines)
        document, client = ask(lines)
        await asyncio.to_thread(model.holding.wait)
        client.departure.set_result(None)
        await asyncio.wait([document])
        assert isinstance(document.exception(), Abandoned)
        del lines, document
        await asyncio.sleep(0)
        assert reference() is None

    gc.disable()
    try:
        play(scene)
    finally:
        gc.enable()


def test_a_failure_is_logged_without_its_message(monkeypatch):
    lines = []
    monkeypatch.setattr("tickmt.server.refusal.log.error", lambda text, *values: lines.append(text % values))
    with pytest.raises(ValueError, match="private") as caught:
        Shouter()(["bad"])
    log_failure(caught.value)
    assert "ValueError" in lines[0] and "__call__" in lines[0] and "private" not in lines[0]


def test_a_thread_stays_muted_while_another_ends_its_own_muting(monkeypatch):
    shown = []
    monkeypatch.setattr(log, "handlers", [SimpleNamespace(level=0, handle=shown.append)])

    def translate(_):
        for _ in range(2000):
            with muted_log():
                log.warning("private words")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(translate, range(8)))
    finally:
        sys.setswitchinterval(interval)
    log.warning("public words")
    assert [record.msg for record in shown] == ["public words"]
