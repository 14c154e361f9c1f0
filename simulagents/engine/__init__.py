"""Decides which words are written when. It sees a model only through `models.protocols`."""
