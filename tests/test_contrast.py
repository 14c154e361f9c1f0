"""A translation that stays in the spoken language is noticed and steered back."""

import pytest
import torch
from scripted import END, ScriptedDecoder, ScriptedModel, run, spoken

from simulagents.engine.contrast import stays_in_source

ENGLISH = "the children will stay with their mother"
GERMAN = "die kinder bleiben heute bei ihrer mutter"


@pytest.mark.parametrize(
    ("written", "new", "stays"),
    [
        ("", " Wenn es regnet, the children will stay", True),
        (" Wenn es regnet, the children", " will", True),
        (" the children will stay", " Und dann gehen wir nach Hause", False),
        ("", " Wir stellen Attention Is All You Need heute vor", False),
        ("", " über Attention as a Guide for Simultaneous Speech Translation", False),
        ("", " wir verwenden das Fine-Tuning für unser Modell", False),
        ("", " 3,5 ...", False),
    ],
)
def test_a_run_of_source_words_is_noticed_but_not_a_title_or_old_text(written, new, stays):
    assert stays_in_source(written, new, "en", "de") == stays


class PrefersTheSource(ScriptedModel):
    """Asked for German, it gives each English word 60% and its translation 40%."""

    def __init__(self):
        super().__init__(spoken(ENGLISH) + spoken(GERMAN))
        self.script, self.german = self.script[:7], [token for token, _ in self.script[7:]]

    def open(self, audio, context, options, last=None):
        decoder = super().open(audio, context, options)
        return decoder if options.target_lang == "en" else Wavering(self, decoder.start, decoder.end)


class Wavering(ScriptedDecoder):
    def feed(self, tokens, predictions):
        logits, rows = super().feed(tokens, predictions)
        for scores in logits.flatten(0, 1):
            if (best := int(scores.argmax())) != END:
                scores[[best, self.model.german[best - 1]]] = torch.tensor([0.6, 0.4]).log()
        return logits, rows


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize(("contrast", "expected"), [(0, ENGLISH), (0.5, GERMAN)])
def test_the_contrast_brings_back_the_target_language(contrast, expected, beams):
    options = {"target_lang": "de", "language_contrast": contrast, "policy": "offline", "beams": beams}
    assert run(PrefersTheSource(), 3, **options) == expected.split()


def test_a_transcript_is_decoded_once():
    model = PrefersTheSource()
    assert run(model, 3, policy="offline", language_contrast=0.5) == ENGLISH.split()
    assert len(model.windows) == 1
