"""The DEAP data set (Koelstra et al., 2012), for those who hold its licence."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
