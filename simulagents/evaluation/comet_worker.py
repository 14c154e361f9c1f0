"""Runs in COMET's environment: replaces the segments in a JSON file with their scores."""

import json
import sys
from pathlib import Path


def main(name: str, exchange: Path) -> None:
    import torch
    from comet import load_from_checkpoint
    from huggingface_hub import snapshot_download
    from pytorch_lightning.utilities.parsing import AttributeDict

    torch.serialization.add_safe_globals([AttributeDict])
    path = Path(name) if Path(name).exists() else Path(snapshot_download(name))
    model = load_from_checkpoint(str(path / "checkpoints" / "model.ckpt" if path.is_dir() else path))
    gpus = int(torch.cuda.is_available())
    output = model.predict(json.loads(exchange.read_text()), batch_size=8, gpus=gpus, progress_bar=False, num_workers=0)
    exchange.write_text(json.dumps(output.scores))


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
