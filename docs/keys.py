"""Writes keys.md, the reference of config keys, to standard output."""

from instdisc_jax.settings.keys import KEYS

print("""# Config keys

Set one with `--config.KEY=VALUE`, or in a [preset](training.md#presets). Defaults are the paper's,
and a misspelt key is an error. Keys marked * may change when a run resumes. `auto` chooses for the
data and the hardware. `make docs` writes this page from `instdisc_jax/settings/keys.py`.

| Key | Default | Values | Meaning |
|---|---|---|---|""")
for name, key in KEYS.items():
    values = key.allowed.words + (", or auto" if key.auto else "")
    print(f"| `{name}`{' *' if key.free else ''} | `{key.default!r}` | {values} | {key.meaning} |")
