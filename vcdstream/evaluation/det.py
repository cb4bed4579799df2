"""Renders the detection error trade-off (DET) as SVG: misses against false alarms per hour."""

from math import ceil, floor, log10
from xml.etree.ElementTree import Element, SubElement, tostring

from vcdstream.evaluation.assignment import EvaluationResult
from vcdstream.evaluation.measures import TOTAL_ROW, compute_det_curve

PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 64, 584, 20, 420
"""The edges of the plot area, in pixels."""
ZERO_RATE_OFFSET_PIXELS = 50
"""The rate axis is logarithmic, so a rate of 0 is drawn this many pixels left of its start."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c564b")
DASH_PATTERNS = ("none", "7 3", "2 3")


def render_det_plot(result: EvaluationResult, strict: bool = False) -> str:
    """Draw a curve per transformation. Its dot marks the result with every detection kept."""
    results = result.split_by_transformation() | {TOTAL_ROW: result}
    curves = {name: compute_det_curve(subset, strict) for name, subset in results.items()}
    rates = [
        p.false_alarms_per_hour
        for points in curves.values()
        for p in points
        if p.false_alarms_per_hour
    ]
    min_exponent = floor(log10(min(rates, default=1)))
    max_exponent = max(min_exponent + 2, ceil(log10(max(rates, default=1))))

    def rate_to_x(rate: float) -> float:
        if not rate:
            return PLOT_LEFT
        return (
            PLOT_LEFT
            + ZERO_RATE_OFFSET_PIXELS
            + (PLOT_RIGHT - PLOT_LEFT - ZERO_RATE_OFFSET_PIXELS)
            * (log10(rate) - min_exponent)
            / (max_exponent - min_exponent)
        )

    def miss_to_y(miss: float) -> float:
        return PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * miss

    width = PLOT_RIGHT + 80 + 7 * max(map(len, curves))
    height = max(PLOT_BOTTOM + 56, PLOT_TOP + 20 * len(curves) + 20)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.set("style", "font: 12px sans-serif")

    def add_element(tag: str, text: str | None = None, **attributes: object) -> None:
        svg_attributes = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        SubElement(svg, tag, svg_attributes).text = text

    add_element("title", "Detection error trade-off")
    add_element("rect", width="100%", height="100%", fill="white")
    for rate in (0, *(10.0**exponent for exponent in range(min_exponent, max_exponent + 1))):
        add_element(
            "line",
            x1=rate_to_x(rate),
            x2=rate_to_x(rate),
            y1=PLOT_TOP,
            y2=PLOT_BOTTOM,
            stroke="#ddd",
        )
        add_element(
            "text",
            f"{rate:g}",
            rate_to_x=rate_to_x(rate),
            miss_to_y=PLOT_BOTTOM + 20,
            text_anchor="middle",
        )
    for miss in (tenth / 10 for tenth in range(11)):
        add_element(
            "line",
            x1=PLOT_LEFT,
            x2=PLOT_RIGHT,
            y1=miss_to_y(miss),
            y2=miss_to_y(miss),
            stroke="#ddd",
        )
        add_element(
            "text",
            f"{miss:.0%}",
            rate_to_x=PLOT_LEFT - 10,
            miss_to_y=miss_to_y(miss) + 4,
            text_anchor="end",
        )
    add_element(
        "text",
        "False alarms an hour",
        rate_to_x=(PLOT_LEFT + PLOT_RIGHT) / 2,
        miss_to_y=PLOT_BOTTOM + 44,
        text_anchor="middle",
    )
    label_transform = f"translate(16 {miss_to_y(0.5)}) rotate(-90)"
    add_element("text", "Copies missed", transform=label_transform, text_anchor="middle")

    for index, (name, points) in enumerate(curves.items()):
        dash_index, colour_index = divmod(index, len(COLOURS))
        colour, dashes = (
            ("black", "none")
            if name == TOTAL_ROW
            else (COLOURS[colour_index], DASH_PATTERNS[dash_index % 3])
        )
        stroke = {"stroke": colour, "stroke_width": 2, "stroke_dasharray": dashes, "fill": "none"}
        coordinates = [
            (rate_to_x(point.false_alarms_per_hour), miss_to_y(point.miss_probability))
            for point in points
        ]
        add_element(
            "polyline", None, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in coordinates), **stroke
        )
        add_element("circle", cx=coordinates[-1][0], cy=coordinates[-1][1], r=4, fill=colour)
        legend_y = PLOT_TOP + 6 + 20 * index
        add_element(
            "line", None, x1=PLOT_RIGHT + 24, x2=PLOT_RIGHT + 50, y1=legend_y, y2=legend_y, **stroke
        )
        add_element("text", name, rate_to_x=PLOT_RIGHT + 58, miss_to_y=legend_y + 4)
    return tostring(svg, encoding="unicode") + "\n"
