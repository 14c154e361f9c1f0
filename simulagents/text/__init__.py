"""Tokens, words, languages, terms and subtitles."""

from simulagents.text.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
