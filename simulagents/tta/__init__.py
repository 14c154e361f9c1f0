"""Test-time adaptation of Whisper by entropy minimisation (EM-tok; Huang, Yu, Lin and Lee, 2026)."""
