"""What trained members do not know, and its calibration on held-out rows."""
