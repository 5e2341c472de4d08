"""What `npukit bench` measures, and the process that measures it."""
