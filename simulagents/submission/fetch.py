"""Run while the image is built, so that it holds the weights of a processor config's model."""

import sys
from pathlib import Path

from simulagents.audio import NO_SAMPLES
from simulagents.experiments.processor_config import processor_options
from simulagents.files.settings import read_settings
from simulagents.models import read_checkpoint

if __name__ == "__main__":
    options = processor_options(read_settings(Path(sys.argv[1])))
    model = read_checkpoint(str(options.model))
    # These calls are made for the files that they download.
    model.resolve(options.replace(device="cpu"))
    model.extract(NO_SAMPLES)
    model.banned_tokens()
    model.weight_files()
