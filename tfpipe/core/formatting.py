"""Formats numbers for summaries and messages."""


def format_count(count: int, noun: str) -> str:
    """Returns "1 file" or "1,200 files"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_percentage(part: int, whole: int) -> str:
    """Returns `part` of `whole` as a percentage, which is 0% or 100% only when it is exactly so."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return f"{min(max(part / whole, 0.0001), 0.9999):.2%}"
