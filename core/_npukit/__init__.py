"""The part of npukit that works without torch: entry points, settings and the runtime. All of it is private."""
