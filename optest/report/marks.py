"""How each state of a check is shown and explained. Every report takes its words from here."""

from __future__ import annotations

from typing import NamedTuple


class Mark(NamedTuple):
    name: str
    # In the terminal, on the page, and in markdown. Each differs in shape, so that none depends on colour.
    word: str
    glyph: str
    emoji: str
    meaning: str


# A pass beside which something that the user declared was not judged. It is a state of cells, not of checks.
IN_PART = "passed_in_part"
# Likewise, a known fault whose entry is so wide that no wrong value would fail the check.
SWITCHED_OFF = "switched_off"

MARKS = {
    "passed": Mark("passed", "ok", "✓", "✅", "it ran and was right"),
    IN_PART: Mark("passed in part", "ok*", "✓*", "✅", "something that was declared was not judged"),
    "failed": Mark("failed", "FAIL", "✕", "❌", "a wrong result, an error or a silent fallback"),
    "crashed": Mark("crashed", "CRASH", "!", "💥", "the process died or timed out"),
    "not_run": Mark("not run", "LOST", "∅", "⛔", "it was selected but has no result"),
    "known": Mark("known", "known", "K", "🐞", "it fails as a recorded fault says it will"),
    SWITCHED_OFF: Mark(
        "switched off", "off", "K*", "🔕", "its known fault is so wide that any wrong value passes for it"
    ),
    "inconclusive": Mark("inconclusive", "?", "?", "❔", "it ran, but right could not be told from wrong"),
    "skipped": Mark("skipped", "skip", "»", "⏭️", "it was left out, for the reason that it gives"),
    "unsupported": Mark("unsupported", "n/a", "\N{EN DASH}", "⊘", "the backend declined to run it"),
    "deselected": Mark("deselected", "desel", "○", "⏸️", "an option or a shard left it out of this run"),
}
