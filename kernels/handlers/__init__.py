"""Op handlers: one for each kind of device."""
