"""Times `nmt serve` against a plain server, and overloads it.

python benchmarks/serving.py speed --folder EXPORT
python benchmarks/serving.py overload --folder EXPORT --seconds 600
"""

import argparse
import asyncio
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import uvloop
from common import DATA, NMT

import tickmt
from tickmt.data.text import read_whole


def plain_server(folder: str, port: int) -> None:
    """The same libraries, model and text handling, with a thread and a call of the model for each request."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    translator = tickmt.Translator(folder)

    async def translate(request):
        (text,) = await run_in_threadpool(translator.translate, [(await request.json())["q"]])
        return JSONResponse({"translatedText": text})

    uvicorn.run(Starlette(routes=[Route("/translate", translate, methods=["POST"])]), port=port, log_level="error")


@contextmanager
def started(command: list[str]):
    """Yields the process and its port, once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield process, port
        finally:
            process.terminate()


def request(body: bytes) -> bytes:
    head = "POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return (head % len(body)).encode() + body


def request_for(text: str, **fields: object) -> bytes:
    return request(json.dumps({"q": text, "source": "en", "target": "de", **fields}).encode())


class Client:
    """As little of HTTP as will do, so that the load takes few cycles from the server."""

    def __init__(self, port: int) -> None:
        self.port = port

    async def __aenter__(self):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        return self

    async def __aexit__(self, *error):
        self.writer.close()

    async def send(self, data: bytes) -> tuple[int, dict]:
        self.writer.write(data)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return int(head[9:12]), json.loads(await self.reader.readexactly(length))


async def throughput(port: int, lines: list[str], clients: int) -> tuple[float, dict[str, str]]:
    remaining = iter(lines)
    answers = {}

    async def client():
        async with Client(port) as connection:
            for line in remaining:
                answers[line] = (await connection.send(request_for(line)))[1]["translatedText"]

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return len(lines) / (time.perf_counter() - start), answers


async def lone_times(port: int, lines: list[str], translator: tickmt.Translator) -> list[tuple[float, float, float]]:
    """Milliseconds for each line: through the server, through `Translator`, and in CTranslate2's own call."""
    model = translator.engine._translator
    in_engine = []

    def timed_call(*arguments, **options):
        start = time.perf_counter()
        results = model.translate_batch(*arguments, **options)
        in_engine.append(time.perf_counter() - start)
        return results

    translator.engine._translator = SimpleNamespace(translate_batch=timed_call)
    times = []
    async with Client(port) as connection:
        for line in lines:
            in_engine.clear()
            start = time.perf_counter()
            await connection.send(request_for(line))
            served = time.perf_counter()
            translator.translate([line])
            times.append((1000 * (served - start), 1000 * (time.perf_counter() - served), 1000 * sum(in_engine)))
    return times


async def beside_a_document(port: int, lines: list[str]) -> tuple[list[float], float]:
    """Milliseconds of the short requests made while all lines were translated as one page, and its seconds."""
    async with Client(port) as long, Client(port) as short:
        begun = time.perf_counter()
        page = asyncio.create_task(long.send(request_for("".join(f"<p>{x}</p>" for x in lines), format="html")))
        times = []
        for line in cycle(lines):
            start = time.perf_counter()
            await short.send(request_for(line))
            times.append(1000 * (time.perf_counter() - start))
            if page.done():
                break
        return times, time.perf_counter() - begun


async def speed(args: argparse.Namespace, lines: list[str]) -> None:
    translator = tickmt.Translator(args.folder)
    expected = dict(zip(lines, translator.translate(lines)))
    plain = [sys.executable, __file__, "plain", "--folder", args.folder]
    with started([*NMT, "serve", "--folder", args.folder]) as (_, port), started(plain) as (_, plain_port):
        for each in (port, plain_port):
            await throughput(each, lines[:64], args.clients)
        ratios = []
        for _ in range(args.rounds):
            ours, answers = await throughput(port, lines, args.clients)
            theirs, _ = await throughput(plain_port, lines, args.clients)
            ratios.append(ours / theirs)
            same = sum(answers[line] == expected[line] for line in lines)
            print(
                f"nmt serve {ours:.0f}, plain {theirs:.0f} requests/s; {same} of {len(lines)} as from one batched call"
            )
        print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        times = await lone_times(port, lines[:200], translator)
        print("lone, ms: served {:.2f}, Translator {:.2f}, engine {:.2f}".format(*map(statistics.median, zip(*times))))
        delays = sorted(served - engine for served, _, engine in times)
        print(f"served less engine: median {delays[100]:.2f} ms, 95th percentile {delays[190]:.2f} ms")
        waits, seconds = await beside_a_document(port, lines)
        print(
            f"beside a page that took {seconds:.1f} s: median {statistics.median(waits):.0f}, most {max(waits):.0f} ms"
        )


def resident_mb(process: subprocess.Popen) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024


async def overload(args: argparse.Namespace, lines: list[str]) -> None:
    """More clients than the queue has places. Each good request has a number of its own, which must come back."""
    translator = tickmt.Translator(args.folder)
    expected = dict(zip(lines, translator.translate(lines)))
    page = request_for("".join(f"<p>{line}</p>" for line in lines), format="html")
    bad = {
        request(b'{"q": '): 400,
        request(b"[" * 100_000): 400,
        request_for("\ud800"): 400,
        request_for("a", target="fr"): 400,
        request_for("a" * 200_000): 413,
        request(b" " * (2 << 20)): 413,
    }
    counts = Counter()
    rng = random.Random(0)
    deadline = time.monotonic() + args.seconds

    async def visit(connection: Client) -> str:
        kind = rng.random()
        if kind < 0.06:
            data = page if kind < 0.01 else request_for(rng.choice(lines))
            connection.writer.write(data if rng.random() < 0.5 else data[: rng.randrange(len(data))])
            await asyncio.sleep(rng.random())
            return "abandoned"
        if kind < 0.12:
            data, wanted = rng.choice(list(bad.items()))
            status, _ = await connection.send(data)
            return "bad, refused" if status in (wanted, 429) else f"WRONG: status {status} for a bad request"
        line = rng.choice(lines)
        number = rng.getrandbits(40)
        status, answer = await connection.send(request_for(f"{line}\n{number}"))
        if status != 200:
            return "429" if status == 429 else f"WRONG: status {status}"
        if answer["translatedText"] == f"{expected[line]}\n{number}":
            return "right"
        is_own = answer["translatedText"].endswith(f"\n{number}")
        return f"own, but in other words: {line}" if is_own else "WRONG: another's answer"

    async def client(port: int) -> None:
        while time.monotonic() < deadline:
            async with Client(port) as connection:
                outcome = await visit(connection)
            counts[outcome] += 1
            await asyncio.sleep(1 if outcome == "429" else 0)

    with started([*NMT, "serve", "--folder", args.folder, "--max-request-mb", "1"]) as (process, port):
        clients = asyncio.gather(*(client(port) for _ in range(400)))
        while not clients.done():
            await asyncio.wait([clients], timeout=args.seconds / 20)
            print(f"{resident_mb(process)} MB after {counts.total():,} requests", flush=True)
        clients.result()
        await asyncio.sleep(2)
        async with Client(port) as connection:
            print((await connection.send(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))[1], dict(counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "overload", "plain"])
    parser.add_argument("--folder", required=True, help="a CTranslate2 export that translates English into German")
    parser.add_argument("--text", type=Path, default=DATA / "multi30k/raw/valid.en.gz")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--port", type=int)
    args = parser.parse_args()
    if args.what == "plain":
        plain_server(args.folder, args.port)
    else:
        uvloop.run({"speed": speed, "overload": overload}[args.what](args, read_whole([str(args.text)])[0]))
