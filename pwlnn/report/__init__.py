"""Plots and the HTML page. Only the modules that draw load matplotlib."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"figures": ["plot", "render"]})
