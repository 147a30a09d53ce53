"""The clusters' colors, for the page and the workbook."""

import colorsys

GRAY = "#7b8794"
# (hue, lightness) pairs that are dark enough for white text. Consecutive hues are far apart.
_PALETTE = ((215, 48), (28, 48), (160, 33), (335, 50), (265, 56), (48, 36), (190, 38), (0, 40), (95, 35), (300, 40))


def get_cluster_color(cluster: int) -> str:
    """Clusters 11 to 20 repeat the palette in a darker shade. 0 stands for noise, or for no single cluster."""
    if not cluster:
        return GRAY
    hue, lightness = _PALETTE[(cluster - 1) % len(_PALETTE)]
    channels = colorsys.hls_to_rgb(hue / 360, lightness / (100 if cluster <= len(_PALETTE) else 200), 0.72)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
