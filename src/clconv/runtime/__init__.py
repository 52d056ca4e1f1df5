"""Internal: drivers, devices, memory and plans. No other layer imports pyopencl."""
