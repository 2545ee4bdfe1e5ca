"""The child process that fetches a model's config.json from Hugging Face, and no weights.

It writes that file's path in Hugging Face's cache, and the type that the weights are published in.
"""

import json
import os
from pathlib import Path

from sunward import _child

_PATIENCE = 10  # Seconds.


def _published_type(name: str, config: Path) -> str:
    """The commonest float type of the weights. Empty if it is not needed, or cannot be had."""
    from huggingface_hub import model_info

    try:
        settings = json.loads(config.read_bytes())
        if (settings.get("dtype") or settings.get("torch_dtype") or "auto") != "auto":
            return ""
        counts = model_info(name, expand=["safetensors"], timeout=_PATIENCE).safetensors.parameters
        floats = [kind for kind in ("BF16", "F16", "F32") if kind in counts]
        return max(floats, key=lambda kind: counts[kind]).lower()
    except Exception:  # The report then says which type it assumes.
        return ""


def main() -> None:
    parser = _child.parser_for(__doc__)
    parser.add_argument("--cache-only", action="store_true")
    options = parser.parse_args()
    name = options.model
    if options.cache_only:
        os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.
    from huggingface_hub import hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json", local_files_only=options.cache_only))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        _child.refuse(
            options,
            f"{name!r} is not a file here, and Hugging Face's cache gave no config.json for it; "
            f"check the path, or write hf:{name} to ask Hugging Face"
            if options.cache_only
            else f"{name!r} is not a file here, and Hugging Face gave no config.json for it "
            f"({cause}); check the name, set HF_TOKEN for a gated model, or give the file itself",
        )
        return
    (options.into / "config.path").write_bytes(bytes(config))
    published = "" if options.cache_only else _published_type(name, config)
    (options.into / "published.type").write_text(published)


main()
