"""Prints docs/settings.md, from the records that define the settings."""

import dataclasses
from typing import Literal, get_args, get_origin

from tickmt.data.mkvoc import VocSettings
from tickmt.settings import schema
from tickmt.settings.data import CorpusOptions
from tickmt.settings.model import ModelHp, ModelOptions, ProblemOptions
from tickmt.settings.risk import CandidateSearch
from tickmt.settings.training import OptimizerOptions, Settings
from tickmt.task.lm.spec import WindowSettings
from tickmt.task.seq2seq.hp import SearchSettings

INTRODUCTION = """# Settings

`make settings-page` writes this page from the code. The other commands' flags are under `nmt COMMAND --help`.

- Each setting of `nmt train` is both a flag and a key of the YAML file given as `--config`. Dashes and underscores
  are alike. A switch is turned off by `--translate-dev false`.
- Flags override the config: a list replaces its list, and a dict merges into its dict. Given twice, a single-valued
  flag takes the last value, but one that names the training or test text is refused.
  A dict flag is a Python literal or JSON.
- `num_layers` overrides a config's `num_layers_enc` and `num_layers_dec`. `hid_size` takes along the widths that
  equalled it.
- An interval or a length of time is a number of updates (`256`), epochs (`"2 epochs"`) or a share of the run (`8%`).
  Zero means never.
- The defaults here apply where the config is silent. A command that names none gets `default`; or with `--ivoc`,
  `small`; or with `--ivoc` and `hp`, no config.
- A config may be 1 MiB, hold 100,000 values and be nested 16 deep."""


def table(title: str, record: type, spell=str) -> str:
    rows = [f"{title}\n", "| Name | Default | Meaning |", "|---|---|---|"]
    for name, field in schema.fields(record).items():
        default = schema.default_of(field)
        shown = (
            default.plain() if hasattr(default, "plain") else f"{default:g}" if isinstance(default, float) else default
        )
        about = field.metadata["about"].replace("|", r"\|").replace("<", r"\<")
        if get_origin(field.type) is Literal:
            about += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.type))}."
        rows.append(f"| `{spell(name)}` | {f'`{shown}`' if default else ''} | {about} |")
    return "\n".join(rows)


def groups(record: type, spell=str) -> list[str]:
    bases = filter(dataclasses.is_dataclass, reversed(record.__bases__))
    return [table(f"### {base.TITLE}", base, spell) for base in bases]


if __name__ == "__main__":
    parts = [
        INTRODUCTION,
        table("## nmt mkvoc", VocSettings, schema.dashed),
        "## nmt train",
        *groups(Settings, schema.dashed),
        "## hp",
        *groups(ModelHp),
        *(table(f"### {record.TITLE}", record) for record in (SearchSettings, WindowSettings)),
        table("## models", ModelOptions, lambda name: name.rstrip("_")),
        table("## corpora", CorpusOptions),
        table("## optimizer-opts", OptimizerOptions),
        table("## problem-opts", ProblemOptions),
        table("### hypo_inference_flags", CandidateSearch),
    ]
    print("\n\n".join(parts))
