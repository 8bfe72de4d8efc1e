"""Commands of their own: audit, import, calibrate and verify."""
