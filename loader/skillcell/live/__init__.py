"""The packages that are loaded: their pins, their cells, and what a model is shown of them."""
