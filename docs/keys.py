"""Writes keys.md, the reference of config keys, to standard output."""

from instdisc_jax.config import KEYS

print("""# Config keys

Set one with `--config.KEY=VALUE`, or in a [preset](training.md#presets). Defaults are the paper's,
and a misspelt key is an error. Keys marked * may change when a run resumes. `auto` chooses for the
data and the hardware. `make docs` writes this page from `instdisc_jax/config.py`.

| Key | Default | Values | Meaning |
|---|---|---|---|""")
for name, key in KEYS.items():
    values = key.allowed.words + ", or auto" * key.auto
    print(f"| `{name}`{' *' * key.free} | `{key.default!r}` | {values} | {key.meaning} |")
