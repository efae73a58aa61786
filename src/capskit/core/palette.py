"""The colours that tell classes, parts and objects apart, in drawings and on the page."""

PALETTE = (
    *("#4c9be8", "#ff8c2b", "#45c35a", "#f2555a", "#b58af5", "#d9b23a"),
    *("#f57fc8", "#2fc9c2", "#a7d13d", "#c98a68", "#8590ff", "#9fb2bf"),
)
