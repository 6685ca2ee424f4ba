"""Deep learning on domains that are not rectangles."""
