"""Run while the image is built, so that it holds the weights of a processor config's models."""

import sys
from pathlib import Path

from simulagents.experiments.processor_config import processor_options
from simulagents.files.settings import read_settings
from simulagents.models import read_checkpoint
from simulagents.models.checkpoint import Checkpoint
from simulagents.stages import resolve_stages

if __name__ == "__main__":
    options = processor_options(read_settings(Path(sys.argv[1])))
    model = read_checkpoint(str(options.model))
    # These calls are made for the files that they download.
    stages = resolve_stages(model, options.replace(device="cpu"))
    for checkpoint in (model, stages.translator):
        if isinstance(checkpoint, Checkpoint):
            checkpoint.read_small_files()
            checkpoint.banned_tokens()
            checkpoint.weight_files()
