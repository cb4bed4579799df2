"""Totals of a schedule's prices."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from vcdstream.reports.reconciliation import Spot

_PRICE_HEADINGS = ("price", "unit price", "spot price", "rate", "cost per spot")
_PRICE = re.compile(
    r"(?P<prefix>[^\d.,(-]*)(?P<whole>\d+|[1-9]\d{0,2}(?P<group>[ ',.])\d{3}(?:(?P=group)\d{3})*)"
    r"(?:(?!(?P=group))(?P<point>[.,])(?P<fraction>\d+))?"
    r"(?P<suffix> ?(?:[A-Za-z]{2,3}|[^\w\s.,%])|)"
)


def total_prices(spots: Sequence[Spot]) -> list[dict[str, Any]]:
    """Return a row for each status and currency. Prices that cannot be read get their own rows."""
    priced = [
        (spot, text)
        for spot in spots
        if spot.booking and (text := _get_price_text(spot.booking.details))
    ]
    texts = {text for _, text in priced}
    matches = {text: _PRICE.fullmatch(normalize("NFKC", text)) for text in texts}
    decimal_points = {
        m["point"] for m in matches.values() if m and m["point"] and not _is_ambiguous(m)
    }
    prices = {
        text: match and _parse_price(match, decimal_points) for text, match in matches.items()
    }
    groups: dict[tuple[str, str, str], list[Decimal]] = defaultdict(list)
    for spot, text in priced:
        currency, amount = prices[text] or ("", Decimal())
        note = "" if prices[text] else f"not totalled: {text!r} is invalid or ambiguous"
        groups[spot.status, currency, note].append(amount)
    return [
        {
            "status": status,
            "spots": len(amounts),
            "total": None if note else float(sum(amounts)),
            "currency": currency,
            "note": note,
        }
        for (status, currency, note), amounts in sorted(groups.items())
    ]


def _get_price_text(details: Mapping[str, str]) -> str | None:
    for heading in _PRICE_HEADINGS:
        if heading in details:
            return details[heading]
    return None


def _is_ambiguous(match: re.Match[str]) -> bool:
    """Return whether the only separator may be a decimal point or a thousands separator."""
    return bool(re.fullmatch(r"[1-9]\d{0,2}", match["whole"])) and len(match["fraction"] or "") == 3


def _parse_price(match: re.Match[str], decimal_points: set[str]) -> tuple[str, Decimal] | None:
    currency = (match["prefix"] + match["suffix"]).strip()
    whole, fraction = re.sub(r"\D", "", match["whole"]), match["fraction"] or ""
    if _is_ambiguous(match) and decimal_points != {match["point"]}:
        if len(decimal_points) != 1 and currency not in ("$", "£", "€"):
            return None
        whole, fraction = whole + fraction, ""
    return currency, Decimal(f"{whole}.{fraction}")
