"""The flags of `nmt serve`. Checking them needs none of the server's libraries."""

from dataclasses import dataclass
from typing import ClassVar

from ..errors import refuse
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import require
from ..task.seq2seq.hp import SamplingSettings
from ..task.seq2seq.translator import TranslatorSettings


@dataclass(frozen=True)
class ServerSettings:
    """These flags choose the models, the address, who may call, and the limits."""

    TITLE: ClassVar[str] = "Server"

    folder: list[str] = setting([], "A run folder, a package or a CTranslate2 export. Repeat it for more languages.")
    src_lang: list[str] = setting([], "The source language, if the model does not know it; once for each --folder.")
    dst_lang: list[str] = setting([], "The target language, likewise.")
    host: str = setting("127.0.0.1", "The address to listen on. Any but loopback needs --api-key-file.")
    port: int = setting(5000, "The port; 0 takes any free one.", below=65536)
    api_key_file: str = setting("", "A file with one key on each line. Clients must then send one of them.")
    allow_host: list[str] = setting([], "Another name by which clients reach this server. Repeat it for more.")
    allow_origin: list[str] = setting([], "A site whose pages may call this server, as in https://example.org.")
    max_request_mb: int = setting(2, "A request of more mebibytes gets the status 413.", least=1, below=33)
    max_queue: int = setting(256, "While this many requests are open, others get the status 429.", least=1)
    client_timeout: float = setting(60.0, "Seconds that a client has to send a request or read an answer.", least=0.1)

    def __post_init__(self) -> None:
        require(self, "folder")
        counts = {len(self.src_lang), len(self.dst_lang)}
        refuse({"give --src-lang and --dst-lang once for each --folder, or not at all": counts - {0, len(self.folder)}})


@dataclass(frozen=True)
class ModelFlags(TranslatorSettings):
    """These are the flags of `nmt translate` that every model is opened with.

    A sample would depend on the requests before it, and each request asks for its own alternatives. So the settings for
    those are no flags here.
    """

    n_best: int = SamplingSettings.n_best
    sample: bool = SamplingSettings.sample
    temperature: float = SamplingSettings.temperature
    top_k: int = SamplingSettings.top_k
    top_p: float = SamplingSettings.top_p
    seed: int = SamplingSettings.seed


RECORDS = (ServerSettings, ModelFlags)
AllFlags = schema.union(RECORDS)
